"""Settings that were not given: from the Node where it tells, else from the installer's habits."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from allocwatch.model.budgets.allocatable import (
    SIGNALS,
    Kubelet,
    less,
    withheld_for_eviction,
)
from allocwatch.model.budgets.arrival import arrival
from allocwatch.model.budgets.kubelet import K3S_EVICTION, Settings, settings_from
from allocwatch.model.budgets.node import RESOURCES, NodeObject, Resource, Resources
from allocwatch.model.budgets.precedence import KUBELET_DEFAULTS, Layer, combine
from allocwatch.model.budgets.providers import provider_settings
from allocwatch.model.budgets.quantity import spell

#: In the order in which they take up a difference from the Node.
PARTS = ("kubeReserved", "systemReserved", "evictionHard")
_FIELDS = {"kubeReserved": "kube_reserved", "systemReserved": "system_reserved"}


class Settled(NamedTuple):
    kubelet: Kubelet
    notes: tuple[str, ...]


def settle(
    kubelet: Kubelet, capacity: Resources, max_pods: int | None, node: NodeObject | None
) -> Settled:
    assumed = _assumed(kubelet.layers)
    embedded = node and any(mark in (node.kubelet_version or "") for mark in ("+k3s", "+rke2"))
    thresholds = {("evictionHard", "memory"), ("evictionHard", "ephemeral-storage")}
    if embedded and not kubelet.installer and thresholds <= assumed:
        own = Layer("the defaults of k3s or RKE2", {"evictionHard": K3S_EVICTION}, "base")
        kubelet = kubelet._replace(
            settings=replace(kubelet.settings, eviction_hard=dict(K3S_EVICTION)),
            installer="k3s or RKE2",
            layers=tuple(own if each == KUBELET_DEFAULTS else each for each in kubelet.layers),
        )
    pods = max_pods or kubelet.settings.max_pods
    kubelet = _sized(kubelet, capacity, pods)
    defaults = settings_from(combine([each for each in kubelet.layers if each.assumed]).config)
    arrived = arrival(kubelet, defaults, node)
    settings, layers, notes = kubelet.settings, list(kubelet.layers), list(arrived.notes)
    notes += () if node else kubelet.unchecked
    reported = _reported(settings, assumed, node) if node and not arrived.missed else ()
    for part, resource, figure in reported:
        settings = _with(settings, part, resource, figure)
        key = resource if part in _FIELDS else SIGNALS[resource]
        layers.append(Layer("the Node", {part: {key: spell(resource, figure)}}, "patch"))
        assumed.discard((part, resource))
        notes.append(
            f"{part} gives no figure for {resource}. The Node's Allocatable leaves "
            f"{spell(resource, figure)} for it, which is used."
        )
    shown = {(part, resource) for part, resource in assumed if capacity.of(resource)}
    if kubelet.installer and (spelled := _spelled(settings, shown, capacity)):
        sizing = f", for at most {pods} pods" if kubelet.formula else ""
        check = (
            "" if node else " They vary with its version; --node checks them against a real node."
        )
        notes.append(
            f"For what was not given, the defaults of {kubelet.installer} are assumed{sizing}: "
            f"{spelled}.{check}"
        )
    return Settled(kubelet._replace(settings=settings, layers=tuple(layers)), tuple(notes))


def _assumed(layers: Sequence[Layer]) -> set[tuple[str, Resource]]:
    """The figures that are defaults and were not given: a field of the settings, and a resource."""
    last = {name: each[-1].layer.assumed for name, each in combine(layers).writes.items()}
    untouched = all(default for (part, _), default in last.items() if part == "evictionHard")
    return {(part, each) for part in _FIELDS for each in RESOURCES if last.get((part, each))} | {
        ("evictionHard", each)
        for each in ("memory", "ephemeral-storage")
        if untouched or last.get(("evictionHard", SIGNALS[each]))
    }


def _sized(kubelet: Kubelet, capacity: Resources, pods: int) -> Kubelet:
    """With the defaults that the installer works out from the node's size."""
    if not kubelet.formula:
        return kubelet
    sized, settings = provider_settings(kubelet.formula, capacity, pods), kubelet.settings
    assumed, (base, *others) = _assumed(kubelet.layers), kubelet.layers
    config = dict(base.config)
    for part in _FIELDS.keys() & config.keys():
        config[part] = {}
        for resource in base.config[part]:
            figure = _figure(sized, part, resource, capacity)
            if capacity.of(resource) is not None and figure is not None:
                config[part][resource] = spell(resource, figure)
                unset = _figure(settings, part, resource, capacity) is None
                if unset and (part, resource) in assumed:
                    settings = _with(settings, part, resource, figure)
    return kubelet._replace(settings=settings, layers=(base._replace(config=config), *others))


def _figure(settings: Settings, part: str, resource: Resource, capacity: Resources) -> float | None:
    if part not in _FIELDS:
        return withheld_for_eviction(capacity, settings).of(resource)
    figures: Resources = getattr(settings, _FIELDS[part])
    return figures.of(resource)


def _with(settings: Settings, part: str, resource: Resource, figure: float | None) -> Settings:
    if part in _FIELDS:
        old = getattr(settings, _FIELDS[part])
        new = Resources.each(lambda each: figure if each == resource else old.of(each))
        return replace(settings, **{_FIELDS[part]: new})
    value = spell(resource, figure) if figure else "0%"
    hard = settings.eviction_hard | {SIGNALS[resource]: value}
    if resource == "ephemeral-storage":
        # The defaults are not this node's, and the Node tells only of nodefs.
        hard = {name: each for name, each in hard.items() if not name.startswith("imagefs")}
    return replace(settings, eviction_hard=hard)


def _reported(
    settings: Settings, assumed: set[tuple[str, Resource]], node: NodeObject
) -> list[tuple[str, Resource, float]]:
    """What the Node leaves for each open figure. Nothing if the settings are not the Node's."""
    held_back = less(node.capacity, node.allocatable, Resources(0, node.hugepages, 0, 0))
    found = []
    for resource in RESOURCES:
        figures = {part: _figure(settings, part, resource, node.capacity) for part in PARTS}
        unknown = [part for part in PARTS if figures[part] is None]
        total = held_back.of(resource)
        if total is None or len(unknown) > 1:
            continue
        difference = round(total - sum(each or 0 for each in figures.values()), 3)
        if not (difference or unknown):
            continue
        open_parts = unknown or [part for part in PARTS if (part, resource) in assumed]
        left = {part: round((figures[part] or 0) + difference, 3) for part in open_parts}
        part = next((part for part in open_parts if left[part] >= 0), None)
        if part is None:
            return []
        found.append((part, resource, left[part]))
    return found


def _spelled(settings: Settings, assumed: set[tuple[str, Resource]], capacity: Resources) -> str:
    parts = []
    for part in PARTS:
        names = [each for each in RESOURCES if (part, each) in assumed]
        if part in _FIELDS:
            figures = ((name, _figure(settings, part, name, capacity)) for name in names)
            values = [f"{name}={spell(name, value)}" for name, value in figures if value]
        else:
            hard, signals = settings.eviction_hard, [SIGNALS[name] for name in names]
            values = [f"{x}<{hard[x]}" if x in hard else f"without {x}" for x in signals]
        parts += [f"{part} {', '.join(values)}"] if values else []
    return "; ".join(parts)
