"""What a recommendation would change, and what the pods' owners can change."""

import math
from collections.abc import Iterator

from allocwatch.model.advice.fit import Fit
from allocwatch.model.advice.offenders import Offender
from allocwatch.model.advice.recommendation import Recommendation
from allocwatch.model.advice.sizing import MI
from allocwatch.model.budgets.node import Resource
from allocwatch.model.budgets.quantity import spell
from allocwatch.views.names import listed, workload_title
from allocwatch.views.recommend.words import figure, node_names
from allocwatch.views.text import plain

_MAX_OFFENDERS = 5


def _signed(resource: Resource, change: float) -> str:
    return f"{'-' if change < 0 else '+'}{figure(resource, abs(change))}"


def allocatable(resource: Resource, fit: Fit | None) -> str:
    if not fit:
        return f"Allocatable {resource}: unknown."
    now, then = (figure(resource, each) for each in (fit.allocatable_now, fit.allocatable))
    pool = f"; {_signed(resource, fit.total_change)} on {fit.nodes} nodes together"
    change = _signed(resource, fit.change) + pool * (fit.nodes > 1)
    told = f"Allocatable {resource}: {now} -> {then} ({change})."
    requested = figure(resource, fit.requested)
    if fit.fits is None:
        return f"{told} Whether today's requests fit is unknown."
    if fit.fits:
        return f"{told} Today's requests of {requested} still fit."
    told += f" Today's requests of {requested} do NOT fit, on {node_names(fit.overfull)}."
    if fit.displaced:
        told += f" They would without {listed([plain(name) for name in fit.displaced])}."
    return f"{told} A kubelet that restarts rejects the pods that do not fit, so drain first."


def contention(advice: Recommendation) -> Iterator[str]:
    if not (check := advice.check) or check.exclusive:
        return
    if advice.sole_weight:
        yield (
            f"All the CPU is in {advice.sole_weight}-reserved: every daemon runs in its cgroup, "
            "and the kubelet weighs that by this one figure."
        )
    if check.daemons_cores is None:
        yield "The CPU weights are not in this data. After the change, run `allocwatch audit`."
        return
    now, then = (figure("cpu", each) for each in (check.daemons_cores_now, check.daemons_cores))
    told = f"Daemons' CPU when all want it: {now} -> {then}."
    if check.mismatch:
        told += " That does not match the reservation; `allocwatch audit` tells more."
    if check.commands:
        told += " For that, also run this on each node once the kubelet has restarted:"
    yield told


def commands(advice: Recommendation) -> Iterator[str]:
    """These follow `contention`. None may be wrapped, or it could not be pasted."""
    return (f"  {plain(command)}" for command in (advice.check.commands if advice.check else ()))


def offenders(advice: Recommendation) -> Iterator[str]:
    return (_offender(each, advice.margin) for each in advice.offenders[:_MAX_OFFENDERS])


def _offender(each: Offender, margin: float) -> str:
    resource, unit = each.resource, 0.001 if each.resource == "cpu" else MI
    enough = spell(resource, math.ceil(round(each.used * (1 + margin) / unit, 3)) * unit)
    asked = spell(resource, each.request) if each.request else "nothing"
    harm = "starved others of CPU" if resource == "cpu" else "filled the memory"
    told = (
        f"{workload_title(each.who)} {harm} {each.times} times. A pod of it requests {asked} and "
        f"used up to {figure(resource, each.used)}."
    )
    if each.growing:
        told += " It was still growing: fix any leak."
    if resource == "memory":
        told += f" Set its request and limit to {enough}, so that the scheduler makes room for it"
        return f"{told} and it cannot take more."
    told += f" Request {enough}, so that the scheduler makes room for it"
    return told + (f", or limit it to {asked}." if each.request else ".")
