"""The waterfall of `explain`, as text."""

import textwrap
from collections.abc import Iterator, Sequence

from allocwatch.model.advice.waterfall import Explanation, Steps
from allocwatch.model.budgets.eviction import DISK_BYTES, DISK_INODES, Margin, nearest
from allocwatch.model.budgets.node import Resource
from allocwatch.model.budgets.precedence import Source, written
from allocwatch.views.text import UNKNOWN, plain, size

WIDTH = 100
_BAR = 24
_TITLES: dict[Resource, str] = {
    "cpu": "CPU (cores)",
    "memory": "Memory",
    "ephemeral-storage": "Ephemeral storage",
    "pid": "PIDs",
}
#: Each line's field and label. A label that starts with "-" is taken off the total above it.
_LINES = (
    ("capacity", "capacity"),
    ("kube_reserved", "- kube-reserved"),
    ("system_reserved", "- system-reserved"),
    ("eviction", "- eviction threshold"),
    ("held_back", "- reserved and eviction"),
    ("hugepages", "- hugepages"),
    ("allocatable", "= Allocatable"),
    ("kube_system_requests", "- kube-system requests"),
    ("other_requests", "- other requests"),
    ("requests", "- requests"),
    ("largest_pod", "= largest pod that fits"),
)


def wrapped(text: str, first: str = "", rest: str = "  ") -> str:
    return textwrap.fill(
        plain(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _figure(resource: Resource, value: float | None) -> str:
    """Memory is rounded down, so that a pod of the size shown does fit."""
    if value is None:
        return UNKNOWN
    if resource == "cpu":
        return f"{value:.3f}".rstrip("0").rstrip(".")
    if resource == "memory" and value >= 2**20:
        return f"{int(value) >> 20}Mi"
    return f"{value:.0f}" if resource == "pid" else size(value)


def _bar(start: float, end: float, whole: float, mark: str) -> str:
    first, last = (round(_BAR * min(max(edge / whole, 0), 1)) for edge in (start, end))
    if end > start and last == first:
        first = max(0, last - 1)
        last = first + 1
    return (" " * first + mark * (last - first)).ljust(_BAR)


def _is_shown(resource: Resource, steps: Steps, field: str) -> bool:
    if field == "hugepages" or (field == "eviction" and resource in ("cpu", "pid")):
        return bool(getattr(steps, field))
    if field == "requests":
        return steps.requests is not None and steps.kube_system_requests is None
    if field in ("kube_reserved", "system_reserved") and "eviction" in steps.enforced_by:
        return True
    return field == "allocatable" or getattr(steps, field) is not None


def _table(resource: Resource, steps: Steps) -> Iterator[str]:
    heads = f"{'in use':>9}  " if steps.used else ""
    yield f"{_TITLES[resource]:<{40 + _BAR}}{heads}enforced by"
    left = whole = steps.capacity or steps.allocatable or 1
    for field, label in _LINES:
        if not _is_shown(resource, steps, field):
            continue
        value = getattr(steps, field)
        if label.startswith("-"):
            bar = _bar(left - (value or 0), left, whole, "-")
            left -= value or 0
        else:
            left = value or 0
            bar = _bar(0, left, whole, "#")
        used = _figure(resource, steps.used[field]) if field in steps.used else ""
        enforcers = steps.enforced_by.get(field, (UNKNOWN,) if label[0] == "-" else ())
        if field == "allocatable" and not enforcers:
            enforcers = (UNKNOWN,)
        yield (
            f"  {label:<24}{_figure(resource, value):>10}  {bar}  "
            f"{f'{used:>9}  ' if steps.used else ''}{', then '.join(enforcers)}"
        ).rstrip()


def _filesystem(explanation: Explanation) -> Iterator[str]:
    if not (disk := explanation.filesystem) or not disk.capacity:
        return
    sentence = (
        f"The whole filesystem, with images and the OS, holds {size(disk.used)}; "
        f"{disk.available / disk.capacity:.1%} is free."
    )
    if images := disk.images:
        sentence = (
            f"The kubelet's filesystem holds {size(disk.used)}; "
            f"{disk.available / disk.capacity:.1%} is free. The images are on another, "
            f"with {size(images.available)} of {size(images.capacity)} free."
        )
    inodes = nearest(explanation.eviction, DISK_INODES)
    if inodes and inodes.left < 0:
        sentence += f" It is past the threshold {inodes.signal}, so the kubelet evicts."
    elif (first := nearest(explanation.eviction, DISK_BYTES)) and first.capacity:
        distance = f"{size(first.left)} from now" if first.left > 0 else "which it has reached"
        share = f"{first.threshold / first.capacity:.1%}".replace(".0%", "%")
        sentence += f" Eviction starts at {share} free, {distance}."
    yield wrapped(sentence, "  ")


def _margins(margins: Sequence[Margin]) -> Iterator[str]:
    yield f"{'Eviction signal':<30}{'now':>10}{'threshold':>12}{'left':>12}"
    for each in margins:
        counted = each.signal.endswith("inodesFree") or each.signal == "pid.available"
        now, limit, left = map(
            str if counted else size, (each.available, each.threshold, abs(each.left))
        )
        grace = f", evicts after {plain(each.grace_period)}" if each.grace_period else ""
        yield (
            f"  {each.signal:<28}{now:>10}{limit:>12}"
            f"{'PASSED' if each.left < 0 else left:>12}  {each.kind}{grace}"
        )


def _sources(settings: Sequence[Source]) -> Iterator[str]:
    rows: dict[tuple[str, str], list[Source]] = {}
    for each in settings:
        rows.setdefault((each.setting, each.origin), []).append(each)
    yield "Where each setting came from"
    for (setting, origin), given in rows.items():
        figures = [
            written(setting, each.key, each.value)
            + (f" (not {each.overrode[-1].value})" if each.overrode else "")
            for each in given
            if each.value is not None
        ]
        row = f"{origin}: {', '.join(figures) or 'empty'}"
        if gone := [each for each in given if each.value is None and each.overrode]:
            replaced = " and ".join(dict.fromkeys(x.overrode[-1].origin for x in gone))
            row += (
                f". It replaces {replaced}, which leaves no {', '.join(str(x.key) for x in gone)}."
            )
        yield wrapped(row, f"  {setting:<24}", " " * 26)


def render(explanation: Explanation) -> str:
    lines = [f"Node {plain(explanation.name)}"] if explanation.name else []
    for label, field in (("Capacity", "capacity"), ("Settings", "kube_reserved")):
        if origin := explanation.origins.get(field):
            lines.append(wrapped(f"{label} from {origin}."))
    if explanation.pods is not None and explanation.max_pods:
        lines.append(f"It runs {explanation.pods} of at most {explanation.max_pods} pods.")
    for resource, steps in explanation.resources.items():
        if steps.capacity is not None or steps.allocatable is not None:
            lines += ["", *_table(resource, steps)]
        if resource == "ephemeral-storage":
            lines += _filesystem(explanation)
    if explanation.eviction:
        lines += ["", *_margins(explanation.eviction)]
    if explanation.settings:
        lines += ["", *_sources(explanation.settings)]
    if explanation.notes:
        lines += ["", *(wrapped(note, "Note: ") for note in explanation.notes)]
    return "\n".join(lines).lstrip("\n")
