"""Whether the settings that were given ever reached the Node's kubelet."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from allocwatch.model.budgets.allocatable import Kubelet, allocatable, less
from allocwatch.model.budgets.kubelet import DEFAULT_EVICTION, K3S_EVICTION, Settings
from allocwatch.model.budgets.node import RESOURCES, NodeObject, Resource, Resources
from allocwatch.model.budgets.precedence import K3S_OWN_FLAG
from allocwatch.model.budgets.providers import PROVIDERS, provider_settings
from allocwatch.model.budgets.quantity import roughly, spell

_CHECK = (
    "Check that the node was made, or its kubelet restarted, after the change, and that the "
    "kubelet reads this file: `ps -o args= -C kubelet` shows its flags and its --config."
)


class Arrival(NamedTuple):
    #: The Node shows that they did not.
    missed: bool
    notes: tuple[str, ...]


def arrival(kubelet: Kubelet, defaults: Settings, node: NodeObject | None) -> Arrival:
    """`defaults` is what the installer would set if it were told nothing."""
    node = node or NodeObject()
    same, other = _compared(kubelet.settings, node)
    # A figure that was only assumed says nothing about what was given.
    by_default = allocatable(node.capacity, defaults, node.hugepages)
    ours = allocatable(node.capacity, kubelet.settings, node.hugepages)
    differing = {each for each in other if ours.of(each) != by_default.of(each)}
    found = next(_explanations(kubelet, defaults, node, differing), None) if differing else None
    if found is None:
        confirmed = not other and any(ours.of(each) != by_default.of(each) for each in same)
        return Arrival(False, () if confirmed else kubelet.slips)
    causes = list(kubelet.slips)
    embedded = node.distribution in ("k3s", "rke2")
    in_file = any("evictionHard" in each.config for each in kubelet.layers if each.kind == "file")
    if embedded and in_file and K3S_OWN_FLAG not in causes:
        causes.append(K3S_OWN_FLAG)
    why = f"The likely cause: {' '.join(causes)}" if causes else _CHECK
    return Arrival(True, (f"{found} {why}",))


def _compared(settings: Settings, node: NodeObject) -> tuple[set[Resource], set[Resource]]:
    """The resources for which these settings give the Node's Allocatable, and another."""
    computed = allocatable(node.capacity, settings, node.hugepages)
    known = {x for x in RESOURCES if None not in (computed.of(x), node.allocatable.of(x))}
    same = {each for each in known if computed.of(each) == node.allocatable.of(each)}
    return same, known - same


def _explanations(
    kubelet: Kubelet, defaults: Settings, node: NodeObject, differing: set[Resource]
) -> Iterator[str]:
    """What the Node's figures fit exactly, the best fit first."""
    held = less(node.capacity, node.allocatable, Resources(0, node.hugepages, 0, 0))

    def untouched(whose: str, same: set[Resource]) -> str:
        amounts = ((x, held.of(x) or 0) for x in RESOURCES if x in same)
        figures = (f"{x} {spell(x, v) if x == 'cpu' or not v else roughly(v)}" for x, v in amounts)
        return (
            f"The Node holds back exactly the defaults of {whose} ({', '.join(figures)}), so "
            "the settings for those never arrived, or are not applied yet."
        )

    fits = [(whose, _compared(each, node)[0]) for whose, each in _usual(kubelet, defaults, node)]
    yield from (untouched(whose, same) for whose, same in fits[:1] if differing <= same)
    given = kubelet.settings
    for name, without in (
        ("kubeReserved", replace(given, kube_reserved=defaults.kube_reserved)),
        ("systemReserved", replace(given, system_reserved=defaults.system_reserved)),
        ("evictionHard", replace(given, eviction_hard=defaults.eviction_hard)),
        ("evictionHard", replace(given, eviction_hard=K3S_EVICTION)),
    ):
        if not _compared(without, node)[1]:
            yield (
                f"The Node's Allocatable is exactly what these settings give without their {name}, "
                "so that one never arrived, or is not applied yet."
            )
    for whose, same in sorted(fits, key=lambda fit: -len(fit[1] & differing)):
        if same & differing:
            yield untouched(whose, same)


def _usual(
    kubelet: Kubelet, defaults: Settings, node: NodeObject
) -> Iterator[tuple[str, Settings]]:
    yield kubelet.installer or "the kubelet", defaults
    yield "the kubelet", Settings(eviction_hard=DEFAULT_EVICTION)
    if node.distribution in ("k3s", "rke2"):
        yield "k3s or RKE2", Settings(eviction_hard=K3S_EVICTION)
    known = node.provider or kubelet.formula
    for name, provider in PROVIDERS.items():
        settings = provider_settings(name, node.capacity, node.max_pods)
        # With no sign of the provider, one equal figure could be chance.
        if name.startswith(known) if known else {"cpu", "memory"} <= _compared(settings, node)[0]:
            yield provider.title, settings
