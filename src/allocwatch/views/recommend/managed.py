"""What is left to change on the platforms that set the reservations themselves."""

import math
from collections.abc import Iterator

from allocwatch.model.advice.fit import Values
from allocwatch.model.advice.recommendation import SIZED, Recommendation, per_pod
from allocwatch.model.advice.sizing import MI
from allocwatch.model.budgets.node import Resource
from allocwatch.views.recommend.words import figure

_AKS_MAX_PODS = 250
_AKS_BASE, _AKS_PER_POD = 50 * MI, 20 * MI


def _both(values: Values | None, resource: Resource) -> float | None:
    if values is None:
        return None
    kube, system = values.kube_reserved.of(resource), values.system_reserved.of(resource)
    return None if kube is None or system is None else kube + system


def _amounts(figures: dict[Resource, float]) -> str:
    names = {"cpu": "CPU", "memory": "memory"}
    return " and ".join(f"{figure(r, value)} of {names[r]}" for r, value in figures.items())


def _lack(advice: Recommendation, resource: Resource) -> float | None:
    needed, now = _both(advice.recommended, resource), advice.current
    has = (now.kube_reserved.of(resource), now.system_reserved.of(resource))
    if needed is None or has == (None, None):
        return None
    return round(needed - sum(filter(None, has)), 3)


def _need(advice: Recommendation) -> Iterator[str]:
    needed = {r: value for r in SIZED if (value := _both(advice.recommended, r)) is not None}
    if not needed:
        return
    lacks = {r: _lack(advice, r) for r in needed}
    told = f"The daemons need {_amounts(needed)}."
    placeholder = (
        "A DaemonSet of idle pods that request the difference keeps the scheduler from handing it "
        "out, but does not stop other pods from using it."
    )
    if short := {r: lack for r, lack in lacks.items() if lack and lack > 0}:
        yield f"{told} Today's reservation lacks {_amounts(short)}. {placeholder}"
    elif None in lacks.values():
        yield f"{told} Today's reservation is not known. {placeholder}"
    else:
        yield f"{told} Today's reservation covers that."


def aks(advice: Recommendation) -> Iterator[str]:
    yield (
        "AKS sets the reservations itself, by the VM's size and --max-pods, and takes no "
        "KubeletConfiguration. Its custom node configuration has a preview of kubeReserved."
    )
    yield from _need(advice)
    needed, lack = _both(advice.recommended, "memory"), _lack(advice, "memory")
    if needed is None or (lack is not None and lack <= 0) or advice.provider == "aks-1.28":
        return
    told = "AKS reserves 20Mi for each pod, plus 50Mi, up to 25% of the node."
    # Each pod that is added to --max-pods needs a part of what it brings.
    each, now = per_pod(advice, "memory") * bool(advice.max_pods), advice.max_pods or 30
    fixed = needed - each * now
    pods = math.ceil((fixed - _AKS_BASE) / max(1, _AKS_PER_POD - each))
    if pods > _AKS_MAX_PODS:
        yield f"{told} --max-pods ends at {_AKS_MAX_PODS}, so no pool reserves enough."
    else:
        pods = max(pods, now)
        yield (
            f"{told} That takes --max-pods {pods} or more on a new node pool, with nodes of at "
            f"least {figure('memory', 4 * (fixed + each * pods))}."
        )


def eks_auto(advice: Recommendation) -> Iterator[str]:
    yield "EKS Auto Mode sets the reservations itself, and takes no user data."
    yield from _need(advice)
    yield (
        "It does take the thresholds and a lower maxPods. Merge this into a NodeClass of your own; "
        "it then replaces the nodes."
    )


def gke(advice: Recommendation) -> Iterator[str]:
    yield (
        "GKE sets the reservations itself, by the machine type, and takes no KubeletConfiguration "
        "and no hard threshold. Its newest API has kubeletConfig.reservedResourcesConfig, with "
        "cpuReservedMillicore and memoryReservedMib: check whether your version takes it."
    )
    yield from _need(advice)
