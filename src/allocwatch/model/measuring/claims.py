"""Applies the attribution rule to a node's three slices."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from allocwatch.model.budgets.node import NodeInfo, Resource
from allocwatch.model.measuring.attribution import split, split_daemons
from allocwatch.model.report import OVERCOMMITTED
from allocwatch.model.samples.consumer_id import SLICES, Slice
from allocwatch.model.samples.sample import Sample


class Attribution(NamedTuple):
    """One resource on one node. A slice with no entry in `overruns` has no known budget."""

    used: dict[Slice, dict[str, float]]
    overruns: dict[Slice, float]
    parts: dict[str, float]

    def part(self, slice_: Slice, key: str) -> float | None:
        known = slice_ in self.overruns and key in self.used[slice_]
        return self.parts.get(key, 0) if known else None


def budget(node: NodeInfo, slice_: Slice, resource: Resource) -> float | None:
    budgets = {
        "kubepods": node.allocatable,
        "kube": node.kube_reserved,
        "system": node.system_reserved,
    }
    return budgets[slice_].of(resource)


def attribute(sample: Sample, resource: Resource, use: Mapping[str, float]) -> Attribution:
    """`use` holds, by consumer key, every reading of this resource that is known."""
    used: dict[Slice, dict[str, float]] = {name: {} for name in SLICES}
    consumers = sample.consumers
    for key, figure in use.items():
        used[consumers[key].who.slice][key] = figure
    return attribute_by_slice(sample, resource, used)


def attribute_by_slice(
    sample: Sample, resource: Resource, used: dict[Slice, dict[str, float]]
) -> Attribution:
    overruns: dict[Slice, float] = {}
    parts: dict[str, float] = {}

    allocatable = sample.node.allocatable.of(resource)
    if allocatable is not None:
        pods = used["kubepods"]
        over = sum(pods.values()) > allocatable
        request = attrgetter(f"requests.{resource.replace('-', '_')}")
        requests = {key: request(sample.consumers[key]) or 0 for key in pods} if over else {}
        result = split(allocatable, pods, requests)
        overruns["kubepods"] = result.overrun
        parts |= result.parts
        if result.overcommitted:
            parts[OVERCOMMITTED.key] = result.overcommitted

    daemons = split_daemons(sample.node, resource, used["kube"], used["system"])
    if daemons is not None:
        parts |= daemons.parts
        for name in SLICES[1:]:
            overruns[name] = sum(daemons.parts.get(key, 0) for key in used[name])
    return Attribution(used, overruns, parts)
