"""What the audit's rules are given, and what they answer."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from allocwatch.model.budgets.kubelet import Reservation, Settings
from allocwatch.model.budgets.node import NodeInfo, Pod, Requested
from allocwatch.model.measuring.use import Use
from allocwatch.model.samples.cgroup_role import CgroupRole, within
from allocwatch.model.samples.sample import Memory

Figures = dict[str, float | str | None]
_MANAGED = {"gke": "GKE", "aks": "AKS", "bottlerocket": "Bottlerocket"}


class UncheckedError(Exception):
    """A rule lacks an input. The message says which, and how to supply it."""


class Verdict(NamedTuple):
    """Its words are in model/findings, and are made from `figures` alone."""

    severity: Literal["info", "warning", "critical"]
    figures: Figures


class Cgroup(Struct, frozen=True, kw_only=True):
    """A limit that is not set is infinite; a value that could not be read is None."""

    place: CgroupRole
    weight: int | None = None
    #: In cores.
    quota: float | None = None
    memory_limit: float | None = None
    pid_limit: float | None = None
    memory: Memory | None = None
    tasks: int | None = None


class Layout(Struct, frozen=True, kw_only=True):
    """A node's cgroups down to each pod and daemon, by their path in the mount."""

    v2: bool
    #: The cgroup that is taken as the whole node.
    top: str = "/"
    kubepods: str | None
    cgroups: dict[str, Cgroup]
    #: Removed, but still held by the kernel.
    dying: int | None = None

    def pods(self) -> dict[str, Cgroup]:
        return {path: each for path, each in self.cgroups.items() if each.place.kind == "pod"}

    def locate(self, path: str) -> str:
        """A kubelet in its own cgroup namespace, as in kind, names paths from the subtree."""
        return path if within(path, self.top) else (self.top + path).rstrip("/")


class Running(NamedTuple):
    role: Literal["kubelet", "runtime"]
    name: str
    cgroup: str


class Facts(Struct, frozen=True, kw_only=True):
    node: NodeInfo
    settings: Settings | None = None
    #: A setting that the kubelet would refuse, and that left the others unread.
    refusal: str | None = None
    layout: Layout | None = None
    daemons: tuple[Running, ...] = ()
    #: Every pod by cgroup UID, where that is known for sure; and those known at least by name.
    specs: Mapping[str, Pod] | None = None
    named: Mapping[str, Pod] = {}
    requested: Requested | None = None
    use: Use | None = None

    def need_settings(self) -> Settings:
        if self.settings is None and self.refusal:
            raise UncheckedError("the kubelet's settings do not load")
        if self.settings is None:
            raise UncheckedError("the kubelet's settings are not known; give --kubelet-config")
        return self.settings

    def need_layout(self) -> Layout:
        if self.layout is None:
            raise UncheckedError("no cgroups are at hand; run on the node, or give --root")
        return self.layout

    def need_kubepods(self) -> str:
        kubepods = self.need_layout().kubepods
        if kubepods is None:
            raise UncheckedError("there is no kubepods cgroup; for a nested node give --subtree")
        return kubepods

    def need_use(self) -> Use:
        if self.use is None:
            raise UncheckedError("real use is not known; run on the node, or give --root")
        return self.use

    def reserved_cgroup(self, which: Reservation) -> str | None:
        path = self.need_settings().on_disk(which)
        return self.layout.locate(path) if path and self.layout else path


def managed_by(node: NodeInfo) -> str | None:
    """The platform, if it takes no setting that moves a weight or enforces a reservation."""
    return _MANAGED.get(node.distribution or node.provider or "")
