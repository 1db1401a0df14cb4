"""A change to a node, and the node as the kubelet and systemd would leave it."""

from msgspec import Struct
from msgspec.structs import replace

from allocwatch.model.audit.facts import Facts
from allocwatch.model.audit.reserved_cgroups import written
from allocwatch.model.budgets.allocatable import less
from allocwatch.model.budgets.changes import under
from allocwatch.model.budgets.kubelet import RESERVATIONS, Reservation, Settings
from allocwatch.model.findings.cpu_weights import weight_command
from allocwatch.model.samples.weights import weight_for


class Change(Struct, frozen=True, kw_only=True):
    #: The kubelet's settings that change: reserved cores, and enforceNodeAllocatable.
    cpu: dict[Reservation, float] = {}
    enforce: tuple[str, ...] | None = None
    restart: bool = False
    #: For cgroups that the kubelet does not write, by path.
    weights: dict[str, int] = {}

    def commands(self, v2: bool) -> list[str]:
        return [weight_command(path, weight, v2) for path, weight in self.weights.items()]


def restarted(facts: Facts, settings: Settings) -> Facts:
    """What the kubelet writes as it starts. It takes back nothing that it wrote before."""
    node = under(facts.node, settings, "the advice")
    facts = replace(facts, node=node, settings=settings)
    if not (layout := facts.layout):
        return facts
    pods = less(node.capacity, node.reserved) if "pods" in settings.enforce else node.capacity
    writes = {
        facts.reserved_cgroup(w): written(settings, settings.on_disk(w)) for w in RESERVATIONS
    }
    cgroups = dict(layout.cgroups)
    for path, values in (writes | {layout.kubepods: pods}).items():
        if path and (old := cgroups.get(path)):
            cgroups[path] = replace(
                old,
                weight=old.weight if values.cpu is None else weight_for(values.cpu, layout.v2),
                memory_limit=values.memory or old.memory_limit,
                pid_limit=values.pid or old.pid_limit,
            )
    return replace(facts, layout=replace(layout, cgroups=cgroups))


def applied(facts: Facts, change: Change) -> Facts:
    if change.restart:
        old = facts.need_settings()
        kube, system = (
            replace(old.reserved(which), cpu=change.cpu.get(which, old.reserved(which).cpu))
            for which in RESERVATIONS
        )
        enforce = old.enforce if change.enforce is None else change.enforce
        facts = restarted(
            facts, replace(old, kube_reserved=kube, system_reserved=system, enforce=enforce)
        )
    layout = facts.need_layout()
    weighted = {path: replace(layout.cgroups[path], weight=w) for path, w in change.weights.items()}
    return replace(facts, layout=replace(layout, cgroups=layout.cgroups | weighted))
