"""A change with a figure: in words, and as a command to paste. allocwatch never runs one."""

import json
import shlex
from collections.abc import Iterable

import msgspec

from allocwatch.model.felt import Change
from allocwatch.model.samples.memory_kinds import MIB
from allocwatch.model.summary.lost_time import LostTime
from allocwatch.model.summary.topics import Topic
from allocwatch.views.names import workload_title
from allocwatch.views.text import COMMAND, cores, plain

#: The workloads whose pods' template `kubectl set resources` can change.
_SETTABLE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob")
_NOUNS = {
    "requests.cpu": "a CPU request",
    "limits.cpu": "a CPU limit",
    "requests.memory": "a memory request",
    "limits.memory": "a memory limit",
    "sizeLimit": "a sizeLimit",
}
#: Nothing that is measured tells a leak from a job that has begun its work.
_CAPS = ("limits.memory", "sizeLimit", "MemoryMax")
_IN_BYTES = ("requests.memory", *_CAPS)


def quantity(change: Change) -> str:
    if change.field in _IN_BYTES:
        # systemd's M is Kubernetes' Mi.
        return f"{change.value / MIB:.0f}{'M' if change.field == 'MemoryMax' else 'Mi'}"
    if change.field == "CPUQuota":
        return f"{change.value:.0%}"
    return f"{change.value:g}" if change.value >= 1 else f"{change.value * 1000:.0f}m"


def command(change: Change) -> str | None:
    """None where it cannot be set with one command, or not under a name that is safe to print."""
    words = _for_unit(change) if change.target.kind == "daemon" else _for_pod(change)
    return shlex.join(words) if words and all(word.isprintable() for word in words) else None


def _for_unit(change: Change) -> list[str]:
    unit, setting = change.target.name, f"{change.field}={quantity(change)}"
    managed = unit.endswith((".service", ".scope", ".slice")) and not unit.startswith("-")
    return ["systemctl", "set-property", unit, setting] if managed else []


def _for_pod(change: Change) -> list[str]:
    who, (kind, _, resource) = change.target, change.field.partition(".")
    owner, _, name = (who.workload or "").partition("/")
    kubectl = ["kubectl", "-n", who.namespace or ""]
    if owner in _SETTABLE and change.volume:
        volume = {"name": change.volume, "emptyDir": {"sizeLimit": quantity(change)}}
        patch: object = {"spec": {"template": {"spec": {"volumes": [volume]}}}}
        patch = {"spec": {"jobTemplate": patch}} if owner == "CronJob" else patch
        return [*kubectl, "patch", f"{owner.lower()}/{name}", "-p", _compact(patch)]
    # The API server refuses a limit under the request, and a Guaranteed pod has the two equal.
    kinds = ("requests", "limits") if _sets_both(change) else (kind,)
    if owner in _SETTABLE:
        container = ["-c", change.container] if change.container else []
        settings = [f"--{each}={resource}={quantity(change)}" for each in kinds]
        return [*kubectl, "set", "resources", f"{owner.lower()}/{name}", *container, *settings]
    # Any other pod is resized where it runs, unless that could change its volumes or its class.
    if not who.namespace or change.field in _IN_BYTES or change.qos == "besteffort":
        return []
    resize = [*kubectl, "patch", "pod", who.name, "--subresource=resize"]
    if change.container:
        resources = {each: {resource: quantity(change)} for each in kinds}
        one = {"name": change.container, "resources": resources}
        return [*resize, "-p", _compact({"spec": {"containers": [one]}})]
    # A patch by place cannot add to a list of limits that is not there.
    path = f"/spec/containers/0/resources/{kind}/{resource}"
    step = {"op": "add", "path": path, "value": quantity(change)}
    return [*resize, "--type=json", "-p", _compact([step])] if kinds == ("requests",) else []


def _sets_both(change: Change) -> bool:
    return change.field == "limits.memory" or change.qos == "guaranteed"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def describe(change: Change) -> str:
    who, value = (
        workload_title(change.target),
        "at least " * change.floor + "at most " * change.ceiling + quantity(change),
    )
    unless = ", unless its growth is intended" * (change.field in _CAPS)
    brief = change.floor and change.field in _IN_BYTES
    basis = " That is a floor: it was seen healthy for under an hour." * brief
    basis += " That is all the room in systemReserved." * change.ceiling
    if change.target.kind == "daemon":
        room = "" if change.fits else " That does not fit in systemReserved, so raise that too."
        return f"set {change.field}= to {value} in the unit of {who}{unless}.{basis}{room}"
    if change.container or change.volume:
        part = f"container {change.container}" if change.container else f"emptyDir {change.volume}"
        who = f"{plain(part)} of {who}"
    elif change.field in _IN_BYTES:
        who = f"each container of {who}"
    room = "" if change.fits else " That does not fit on this node beside the other requests."
    if change.remains:
        room += (
            f" Expect about {change.remains:g} times slower even so, while those pods share a node."
        )
    noun = _NOUNS[change.field]
    noun = f"{noun.rpartition(' ')[0]} request and limit" if _sets_both(change) else noun
    return f"give {who} {noun} of {value}{unless}.{basis}{room}"


def _distinct(changes: Iterable[Change]) -> list[Change]:
    """The words and the command for a memory limit cover its request."""
    changes = list(changes)
    limited = {(c.target, c.container) for c in changes if c.field == "limits.memory"}
    return [
        each
        for each in dict.fromkeys(changes)
        if each.field != "requests.memory" or (each.target, each.container) not in limited
    ]


def in_words(changes: Iterable[Change]) -> str:
    return " ".join(map(describe, _distinct(changes)))


def todo(changes: Iterable[Change]) -> list[str]:
    """Each in words, and then as a command."""
    lines = []
    for each in _distinct(changes):
        lines.append(f"Do: {describe(each)}")
        lines += [COMMAND + line for line in [command(each)] if line]
    return lines


def reason(change: Change) -> str:
    if change.needed is None:
        return ""
    if (change.got or 0) < (change.present or 0):
        return "It stayed within its request, which is also its weight against busy neighbours."
    needed = "more than it got" if change.floor else f"{cores(change.needed)} cores"
    return (
        f"It needed {needed}, requests {cores(change.present)} and got {cores(change.got)}. "
        "What is above a request is not owed."
    )


def as_json(change: Change) -> dict[str, object]:
    return {**msgspec.to_builtins(change), "command": command(change)}


def with_commands(owner: Topic | LostTime) -> dict[str, object]:
    return {**msgspec.to_builtins(owner), "changes": list(map(as_json, owner.changes))}
