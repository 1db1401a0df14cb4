"""Which setting wins: defaults, then the config file, its drop-ins, and last the flags."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from allocwatch.model.budgets import flags
from allocwatch.model.budgets.kubelet import (
    DEFAULT_EVICTION,
    K3S_EVICTION,
    SIGNAL_NAMES,
    Config,
    merge_patch,
)
from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.budgets.quantity import figure, spell
from allocwatch.model.errors import UserError

#: The settings whose origin is told: those that decide Allocatable, and what enforces it.
_TOLD = (
    *("kubeReserved", "systemReserved", "reservedSystemCPUs", "evictionHard", "evictionSoft"),
    *("enforceNodeAllocatable", "kubeReservedCgroup", "systemReservedCgroup", "maxPods"),
)


class Layer(NamedTuple):
    """Settings from one place."""

    #: Empty for the kubelet's own command line.
    origin: str
    config: Config
    #: A file's map replaces a `default` whole, but is merged into a `base`, which is a default too.
    #: A `patch`, such as a drop-in, is merged into anything, and a `flag` replaces anything.
    kind: Literal["default", "base", "file", "patch", "flag"] = "file"

    @property
    def assumed(self) -> bool:
        return self.kind in ("default", "base")

    def title(self, field: str) -> str:
        if self.kind != "flag":
            return self.origin
        return f"the flag {flags.FLAG_OF[field]}" + (f" in {self.origin}" if self.origin else "")


KUBELET_DEFAULTS = Layer("the kubelet's defaults", {"evictionHard": DEFAULT_EVICTION}, "default")
K3S_OWN_FLAG = (
    "Before 1.32, k3s and RKE2 pass an --eviction-hard of their own, with 5% for nodefs and "
    "imagefs, and it replaces the evictionHard of any file. Give yours as a flag too: "
    "--kubelet-arg='eviction-hard=SIGNAL<VALUE'."
)


class Write(NamedTuple):
    layer: Layer
    #: None where the layer's map left this key out, and so removed it.
    value: str | None


class Combined(NamedTuple):
    config: Config
    #: By field and key, in order. The key of a field that is no map is empty.
    writes: dict[tuple[str, str], list[Write]]


class Overridden(Struct, frozen=True):
    value: str
    origin: str


class Source(Struct, frozen=True):
    """Where one figure came from, such as `cpu` of `kubeReserved`."""

    setting: str
    key: str | None
    #: None if a map that lacks this key replaced one that had it.
    value: str | None
    origin: str
    overrode: tuple[Overridden, ...] = ()


def of_flags(origin: str, words: Sequence[str]) -> list[Layer]:
    return [Layer(origin, each, "flag") for each in flags.in_turn(words)]


def _spelled(key: str, value: str) -> str:
    """One way for each amount, so that 0.5 does not seem to override 500m."""
    for resource in RESOURCES:
        with suppress(UserError):
            if key == resource:
                short = spell(resource, figure(resource, value, key))
                return short if resource == "cpu" or short.endswith(("Mi", "Gi")) else value
    return value


def _entries(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        given = ((str(key), str(each)) for key, each in value.items() if each is not None)
        return {key: _spelled(key, each) for key, each in given}
    if isinstance(value, list):
        return {"": ",".join(map(str, value))}
    return {} if value is None else {"": str(value)}


def combine(layers: Sequence[Layer]) -> Combined:
    config: Config = {}
    writes: dict[tuple[str, str], list[Write]] = {}
    last: dict[str, Layer] = {}
    # The switch is looked at while the main file is loaded, so it does nothing in a drop-in.
    keeps = any(
        each.kind == "file" and each.config.get("mergeDefaultEvictionSettings") is True
        for each in layers
    )
    for layer in layers:
        for field, value in layer.config.items():
            before = config.get(field)
            default = layer.kind == "file" and field in last and last[field].assumed
            # Only the kubelet itself tells an empty map from none.
            if default and (value is None or (not value and last[field] != KUBELET_DEFAULTS)):
                continue
            kept = keeps and field == "evictionHard"
            if layer.kind == "flag":
                config = flags.apply(config, {field: value})
            elif default and last[field].kind == "default" and not kept:
                config[field] = merge_patch(None, value)
            else:
                config[field] = merge_patch(before, value)
            last[field] = layer
            known = {key for name, key in writes if name == field and layer.kind == "flag"}
            gone = (known | _entries(before).keys()) - _entries(config[field]).keys()
            for key, each in (dict.fromkeys(sorted(gone)) | _entries(value)).items():
                writes.setdefault((field, key), []).append(Write(layer, each))
    return Combined({name: each for name, each in config.items() if each is not None}, writes)


def _order(name: tuple[str, str]) -> tuple[int, int]:
    keys = (*RESOURCES, *SIGNAL_NAMES, name[1])
    return _TOLD.index(name[0]), keys.index(name[1])


def _told(layers: Sequence[Layer]) -> Iterator[tuple[str, str, Write, list[Write]]]:
    """Each figure's last write, and the earlier ones that gave another value."""
    writes = combine(layers).writes
    for field, key in sorted(filter(lambda x: x[0] in _TOLD, writes), key=_order):
        *earlier, won = writes[field, key]
        yield field, key, won, [x for x in earlier if x.value not in (None, won.value)]


def sources(layers: Sequence[Layer]) -> tuple[Source, ...]:
    return tuple(
        Source(
            field,
            key or None,
            won.value,
            won.layer.title(field),
            tuple(Overridden(each.value or "", each.layer.title(field)) for each in lost),
        )
        for field, key, won, lost in _told(layers)
        if lost or field != "maxPods"
    )


def written(field: str, key: str | None, value: str) -> str:
    """As in a flag."""
    return f"{key}{'<' if field.startswith('eviction') else '='}{value}" if key else value


def surprises(layers: Sequence[Layer]) -> Iterator[str]:
    """What was given and does not count."""
    given: dict[tuple[str, str, str, bool], list[str]] = {}
    for field, key, won, lost in _told(layers):
        for each in lost:
            if not each.layer.assumed and "$" not in str(each.value):
                whole = bool(key) and won.layer.kind == "flag" != each.layer.kind
                pair = (field, won.layer.title(field), each.layer.title(field), whole)
                given.setdefault(pair, []).append(written(field, key, str(each.value)))
    config = combine(layers).config
    for (field, winner, loser, whole), values in given.items():
        mine = whole and config[field] != K3S_EVICTION
        verb = "replaces the whole" if whole else "overrides the"
        what = f"{verb} {field} of {loser}"
        if winner == loser:
            what = f"sets {field} more than once, and the last wins"
        yield (
            f"{winner[0].upper()}{winner[1:]} {what}. Not in effect: {', '.join(values)}."
            + (f" Remove {flags.FLAG_OF[field]}, or put those values in it." if mine else "")
        )
    own = any(x.kind == "flag" and x.config.get("evictionHard") == K3S_EVICTION for x in layers)
    if own and config["evictionHard"] == K3S_EVICTION:
        yield K3S_OWN_FLAG
    if config.get("reservedSystemCPUs") and any(
        "cpu" in _entries(config.get(field)) for field in _TOLD[:2]
    ):
        yield "reservedSystemCPUs overrides the cpu of both kubeReserved and systemReserved."
