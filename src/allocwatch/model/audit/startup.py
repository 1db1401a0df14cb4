"""Rules on settings with which a kubelet exits at start."""

from allocwatch.model.audit.facts import Facts, Figures, UncheckedError, Verdict
from allocwatch.model.budgets.allocatable import withheld_for_eviction
from allocwatch.model.budgets.node import RESOURCES


def config_not_loadable(facts: Facts) -> Verdict | None:
    faults = (facts.refusal.rstrip("."),) if facts.refusal else facts.need_settings().faults
    if not faults:
        return None
    return Verdict("critical", {"faults": len(faults), "cause": "; ".join(faults[:5])})


def reservations_exceed_capacity(facts: Facts) -> Verdict | None:
    settings, capacity = facts.need_settings(), facts.node.capacity
    evicted = withheld_for_eviction(capacity, settings)
    figures: Figures = {}
    checked = False
    # The kubelet makes this test of the resources that it publishes, which PIDs are not.
    for resource in RESOURCES[:3]:
        if (whole := capacity.of(resource)) is None:
            continue
        checked = True
        parts = (settings.kube_reserved, settings.system_reserved, evicted)
        held = round(sum(part.of(resource) or 0 for part in parts), 3)
        if held > whole:
            figures |= {f"{resource}:held_back": held, f"{resource}:capacity": whole}
    if not checked:
        raise UncheckedError("the capacity is not known; give --capacity or --node")
    return Verdict("critical", figures) if figures else None
