"""A change with a figure: in words, and as a command to paste. allocwatch never runs one."""

import json
import shlex

import msgspec

from allocwatch.model.felt import Change
from allocwatch.views.names import workload_title
from allocwatch.views.text import cores, plain

#: The workloads whose pods' template `kubectl set resources` can change.
_SETTABLE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob")
_NOUNS = {"requests.cpu": "a CPU request of", "limits.cpu": "a CPU limit of"}


def quantity(change: Change) -> str:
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
    if owner in _SETTABLE:
        container = ["-c", change.container] if change.container else []
        setting = f"--{kind}={resource}={quantity(change)}"
        return [*kubectl, "set", "resources", f"{owner.lower()}/{name}", *container, setting]
    if not who.namespace:
        return []
    # Any other pod is resized where it runs.
    resize = [*kubectl, "patch", "pod", who.name, "--subresource=resize"]
    if change.container:
        one = {"name": change.container, "resources": {kind: {resource: quantity(change)}}}
        return [*resize, "-p", json.dumps({"spec": {"containers": [one]}}, separators=(",", ":"))]
    path = f"/spec/containers/0/resources/{kind}/{resource}"
    step = {"op": "add", "path": path, "value": quantity(change)}
    return [*resize, "--type=json", "-p", json.dumps([step], separators=(",", ":"))]


def describe(change: Change) -> str:
    who, value = workload_title(change.target), "at least " * change.floor + quantity(change)
    if change.target.kind == "daemon":
        return f"set {change.field}= to {value} in the unit of {who}."
    who = f"container {plain(change.container)} of {who}" if change.container else who
    room = "" if change.fits else " That does not fit on this node beside the other requests."
    return f"give {who} {_NOUNS[change.field]} {value}.{room}"


def reason(change: Change) -> str:
    if change.needed is None:
        return ""
    needed = "more than it got" if change.floor else f"{cores(change.needed)} cores"
    return (
        f"It needed {needed}, requests {cores(change.present)} and got {cores(change.got)}. "
        "What is above a request is not owed."
    )


def as_json(change: Change) -> dict[str, object]:
    return {**msgspec.to_builtins(change), "command": command(change)}
