"""A pod, a workload or a daemon, as a user names it to kubectl or copies it from a report."""

import re
from typing import NamedTuple, Protocol

from allocwatch.model.errors import UserError

_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "Job": "job",
    "CronJob": "cj",
    "Rollout": "rollout",
}
_KINDS = {
    spelling: kind
    for kind, short in _SHORT_NAMES.items()
    for spelling in (short, kind.lower(), f"{kind.lower()}s")
}
_UNIT = re.compile(r"[\w@:.\\/-]{1,250}\.(service|scope|slice)|/[\w@:.\\/-]{1,250}")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class NamedPod(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str | None: ...
    @property
    def uid(self) -> str | None: ...
    @property
    def workload(self) -> str | None: ...


class Target(NamedTuple):
    kind: str
    name: str
    #: None matches any.
    namespace: str | None = None

    @property
    def title(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return name if self.kind in ("Pod", "Daemon") else f"{self.kind} {name}"

    def meaning(self, who: NamedPod) -> "Target | None":
        """What is meant, if this one is. A bare name can also be a workload's or a unit's."""
        if self.matches(who):
            return self._replace(namespace=who.namespace)
        if self.kind != "Pod":
            return None
        if not who.uid:
            unit = who.name.removesuffix(".service").rpartition("/")[2]
            return Target("Daemon", who.name) if unit == self.name != "other" else None
        kind, _, name = (who.workload or "").partition("/")
        alike = name == self.name and self.namespace in (None, who.namespace)
        return Target(kind, name, who.namespace) if alike else None

    def matches(self, pod: NamedPod) -> bool:
        if self.kind == "Daemon":
            return not pod.uid and pod.name == self.name
        if not pod.uid or self.namespace not in (None, pod.namespace):
            return False
        if self.kind == "Pod":
            return self.name in (pod.name, pod.uid)
        if pod.workload == f"{self.kind}/{self.name}":
            return True
        # The pods of these two carry their owner's owner as their workload.
        owner = {"ReplicaSet": "Deployment/", "Job": "CronJob/"}.get(self.kind)
        owned = owner is not None and (pod.workload or "").startswith(owner)
        return owned and pod.name.rpartition("-")[0] == self.name


def parse_target(text: str, namespace: str | None = None) -> Target:
    """POD, TYPE/NAME, NAMESPACE/POD, UNIT, or "Deployment NAMESPACE/NAME" as reports print it."""
    if _UNIT.fullmatch(unit := text.strip()) and (unit[0] == "/" or "/" not in unit):
        return Target("Daemon", unit)
    *before, name = re.split(r"/|\s+", text.strip().lower())
    kind = _KINDS.get(re.sub(r"(\.v1)?\.(apps|batch)$", "", before[0])) if before else None
    before = before[1:] if kind else before
    if len(before) > 1 or not all(map(_NAME.fullmatch, (*before, name))):
        raise UserError(
            f"{text[:80]!r} is not a pod or a workload. Give POD, NAMESPACE/POD, TYPE/NAME "
            "such as deploy/web, or a unit such as containerd.service."
        )
    if before and namespace not in (None, before[0]):
        raise UserError(
            f"{before[0]} is neither a type of workload nor the namespace {namespace} that -n "
            f"gives. The types are {', '.join(_SHORT_NAMES)}."
        )
    return Target(kind or "Pod", name, before[0] if before else namespace)
