"""The pieces of settings in a file, and those of one group of nodes where it has several."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from allocwatch.model.budgets import flags
from allocwatch.model.budgets.kubelet import Config, merge_patch
from allocwatch.model.errors import UserError

#: The node group of settings that only the control plane gets.
MASTERS = "masters"
_FOR_MASTERS = ("masterKubelet", "controlPlaneKubelet")
#: Lists and maps with one entry for each group of nodes.
GROUPS = re.compile(r"(?i)\w*(node|worker)_?(group|pool)s(_launch_template)?|workers|agentPoolP\w+")
#: The blocks around a setting in text that was searched: the title of each, and where it starts.
Trail = tuple[tuple[str, int], ...]


class Piece(NamedTuple):
    """Settings from one place in a file."""

    group: str | None
    config: Config = {}  # noqa: RUF012
    words: tuple[str, ...] = ()
    #: Why the kubelet would not load them.
    faults: tuple[str, ...] = ()
    #: It is a whole KubeletConfiguration, and no patch.
    whole: bool = False
    depth: int = 0
    trail: Trail = ()
    origin: str = ""


def _effect(piece: Piece) -> Config:
    """What a piece sets. A flag and a field of one name are told apart."""
    try:
        given = flags.overrides(flags.for_kubelet(piece.words))
    except UserError:
        # It is refused later, if this piece is chosen.
        return {"flags": piece.words}
    return piece.config | {flags.FLAG_OF[field]: value for field, value in given.items()}


def _branches(pieces: Sequence[Piece]) -> Iterator[Trail]:
    """The blocks that are groups: those in a list of groups, and neighbours that disagree."""
    listed: dict[Trail, Trail] = {}
    for trail in (each.trail for each in pieces):
        for depth, (title, _) in enumerate(trail[:-1]):
            if GROUPS.fullmatch(title):
                listed.setdefault(trail, trail[: depth + 2])
        for depth, (title, _) in enumerate(trail):
            if title in _FOR_MASTERS:
                listed.setdefault(trail, trail[: depth + 1])
    yield from listed.values()
    others = [(each.trail, _effect(each)) for each in pieces if each.trail not in listed]
    for (one, ours), (other, theirs) in combinations(others, 2):
        if any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys()):
            apart = (
                n for n, pair in enumerate(zip(one, other, strict=False), 1) if len({*pair}) > 1
            )
            if depth := next(apart, 0):
                yield from (one[:depth], other[:depth])


def _grouped(pieces: Sequence[Piece]) -> Iterator[Piece]:
    branches = sorted(set(_branches([each for each in pieces if not each.group])), key=_start)
    titles = Counter(each[-1][0] for each in branches)
    names = {}
    for number, branch in enumerate(branches, 1):
        title = branch[-1][0]
        names[branch] = title if title and titles[title] == 1 else f"{title or 'group'}-{number}"
        if title in _FOR_MASTERS:
            names[branch] = MASTERS
    for piece in pieces:
        around = (piece.trail[:depth] for depth in range(len(piece.trail), 0, -1))
        yield piece._replace(group=piece.group or next(filter(None, map(names.get, around)), None))


def _start(trail: Trail) -> int:
    return trail[-1][1]


def of_group(
    pieces: Sequence[Piece], group: str | None, name: str, notes: list[str]
) -> list[Piece]:
    """The pieces for every node, and then those of one node group."""
    pieces = list(_grouped(pieces))
    groups: dict[str, Config] = {}
    for each in pieces:
        if each.group and (effect := _effect(each)):
            groups[each.group] = merge_patch(groups.get(each.group), effect)
    usual = [each for each in groups if each != MASTERS]
    if group not in (None, *groups) or (
        not group and any(groups[each] != groups[usual[0]] for each in usual)
    ):
        raise UserError(
            f"{name} has separate settings for {', '.join(groups)[:400] or 'no group'}. "
            + ("Choose one with --node-group." if groups else "Leave out --node-group.")
        )
    if not group and MASTERS in groups:
        notes.append(f"The control plane has settings of its own: see --node-group {MASTERS}.")
    if not group and usual:
        notes.append(f"These are the settings of {', '.join(usual)[:400]}.")
    group = group or next(iter(usual), None)
    # An installer's own fields win over the user data that it passes on.
    chosen = (each for each in pieces if each.group in (None, group))
    return sorted(chosen, key=lambda each: (each.group is not None, -each.depth))
