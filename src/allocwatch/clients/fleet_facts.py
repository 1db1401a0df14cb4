"""A node's settings and requests, out of the series that its agent exports."""

from collections import defaultdict

from allocwatch.clients.prometheus import Series
from allocwatch.model.advice.demand import Demand
from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import NodeInfo, Resources

_BUDGETS = ("cpu_budget_cores", "memory_budget_bytes", "storage_budget_bytes", "tasks_budget")
#: Each is asked for by name: Google's managed Prometheus takes no pattern for a metric's name.
FACTS = (
    "info",
    *(f"node_cpu_{what}_cores" for what in ("capacity", "reserved", "requested")),
    *(f"node_memory_{what}_bytes" for what in ("capacity", "reserved", "requested")),
    *("node_max_pods", "node_memory_eviction_threshold_bytes", "node_eviction_signal"),
    *("node_reserved_cgroup", "node_reserved_memory", "node_distribution", "node_provisioner"),
    *(f"slice_{what}" for what in (*_BUDGETS, "memory_limit_bytes")),
)
#: Of one node: its series of FACTS, each with its metric's name.
Facts = list[tuple[str, Series]]


def describe(demand: Demand, name: str, facts: Facts) -> None:
    figures: dict[tuple[str, str | None], float] = {}
    for metric, series in facts:
        labels = series.metric
        figures.update(((metric, labels.get("slice")), value) for value in series.numbers())

    def labelled(metric: str, *names: str) -> list[list[str]]:
        found = (s.metric for its, s in facts if its == metric and s.metric.keys() >= set(names))
        return [[labels[each] for each in names] for labels in found]

    def label(metric: str, name: str) -> str | None:
        return next((value for (value,) in reversed(labelled(metric, name))), None)

    cgroups = labelled("node_reserved_cgroup", "setting", "value")
    per_numa: dict[str, dict[str, str]] = defaultdict(dict)
    for numa, what, amount in labelled("node_reserved_memory", "numa_node", "resource", "quantity"):
        per_numa[numa][what] = amount

    def resources(slice_: str | None, *metrics: str) -> Resources:
        found = iter([figures.get((metric, slice_)) for metric in metrics])
        return Resources.each(lambda _: next(found, None))

    def of_node(what: str) -> Resources:
        return resources(None, f"node_cpu_{what}_cores", f"node_memory_{what}_bytes")

    def budget(slice_: str) -> Resources:
        return resources(slice_, *(f"slice_{metric}" for metric in _BUDGETS))

    demand.node = NodeInfo(
        name=name or None,
        capacity=of_node("capacity"),
        allocatable=budget("kubepods"),
        kube_reserved=budget("kube"),
        system_reserved=budget("system"),
        reserved=of_node("reserved"),
        eviction=resources(None, "", "node_memory_eviction_threshold_bytes"),
        eviction_hard=dict(labelled("node_eviction_signal", "signal", "threshold")),
        enforced=tuple(value for setting, value in cgroups if setting == "enforce"),
        kube_reserved_cgroup=dict(cgroups).get("kube"),
        system_reserved_cgroup=dict(cgroups).get("system"),
        reserved_memory=dict(per_numa),
        distribution=label("node_distribution", "name"),
        provisioner=label("node_provisioner", "name"),
        max_pods=int(figures.get(("node_max_pods", None), 0)) or None,
        pool=label("info", "pool"),
        instance_type=label("info", "instance_type"),
        provider=label("info", "provider"),
    )
    demand.requested = of_node("requested")
    demand.limited = frozenset(
        s for s in RESERVATIONS if figures.get(("slice_memory_limit_bytes", s))
    )
