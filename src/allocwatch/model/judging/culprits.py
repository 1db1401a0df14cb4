"""One harm's contributors over time, and a culprit that holds still."""

import math
from collections import defaultdict
from dataclasses import dataclass

from allocwatch.model.judging.causes import Part, Stall
from allocwatch.model.report import Contributor, Culprit

#: Older evidence fades with this time constant.
_MEMORY_SECONDS = 10
#: A name changes, or is withdrawn, only after the evidence has been against it for this long.
_DOUBT_SECONDS = 5
_CLEARLY_LARGER = 1.5
_MIN_BLAMEABLE = 0.5
_MIN_SHARE = 0.1
_MAX_CONTRIBUTORS = 10
_FORGOTTEN_SHARE = 0.001


@dataclass
class _Tally:
    """Seconds of the stall that one consumer caused."""

    #: The latest.
    part: Part
    caused: float = 0
    #: Only while it could be blamed, and with the unlisted pods of its workload.
    blamed: float = 0
    weighed: float = 0
    blameable_for: float = 0


class Evidence:
    """Who caused one victim's stall."""

    def __init__(self) -> None:
        self._total = self._unlisted = 0.0
        self._tallies: dict[str, _Tally] = {}
        self._named: str | None = None
        self._doubted = 0.0

    def add(self, stall: Stall, seconds: float, lull: float) -> None:
        kept = math.exp(-(lull + seconds) / _MEMORY_SECONDS)
        self._total = self._total * kept + stall.stalled * seconds
        self._unlisted = self._unlisted * kept + stall.unlisted * seconds
        least = _FORGOTTEN_SHARE * self._total
        self._tallies = {
            key: tally
            for key, tally in self._tallies.items()
            if tally.caused >= least or key == self._named
        }
        for tally in self._tallies.values():
            tally.caused *= kept
            tally.blamed *= kept
            tally.weighed *= kept
        for part in stall.parts:
            tally = self._tallies.setdefault(part.who.key, _Tally(part))
            tally.part = part
            tally.caused += part.amount * seconds
            tally.blameable_for = tally.blameable_for + seconds if part.blameable else 0
            if part.blameable and tally.blameable_for >= part.patience:
                tally.blamed += (blamed := (part.amount + part.replicas) * seconds)
                tally.weighed += blamed * part.weight

    def decide(self, seconds: float) -> None:
        best = self._best()
        self._doubted = self._doubted + seconds if best != self._named else 0
        if self._named is None or self._doubted >= _DOUBT_SECONDS:
            self._named, self._doubted = best, 0

    def _groups(self) -> dict[str, dict[str, _Tally]]:
        groups: dict[str, dict[str, _Tally]] = defaultdict(dict)
        for key, tally in self._tallies.items():
            groups[tally.part.who.group][key] = tally
        return groups

    def _named_group(self) -> str | None:
        return self._named and self._tallies[self._named].part.who.group

    def _best(self) -> str | None:
        blamed = sum(tally.blamed for tally in self._tallies.values())
        if not blamed or blamed + self._unlisted < _MIN_BLAMEABLE * self._total:
            return None
        groups = self._groups()
        weights = {g: sum(each.weighed for each in pods.values()) for g, pods in groups.items()}
        pods = groups[_unless_close(weights, self._named_group())]
        return _unless_close({key: tally.blamed for key, tally in pods.items()}, self._named)

    def culprit(self) -> Culprit | None:
        if self._named is None:
            return None
        part = self._tallies[self._named].part
        blamed = [tally.blamed for tally in self._groups()[part.who.group].values()]
        return Culprit(
            share=self._share(sum(blamed)),
            pods=max(sum(each >= _MIN_SHARE * max(blamed) for each in blamed), part.pods),
            estimated=part.estimated,
            **part.who.identity(),
        )

    def contributors(self) -> tuple[Contributor, ...]:
        listed = [
            tally
            for group, pods in self._groups().items()
            if group == self._named_group()
            or sum(each.caused for each in pods.values()) >= _MIN_SHARE * self._total
            for tally in pods.values()
        ]
        listed.sort(key=lambda tally: -tally.caused)
        return tuple(
            Contributor(
                share=self._share(tally.caused),
                estimated=tally.part.estimated,
                **tally.part.who.identity(),
            )
            for tally in listed[:_MAX_CONTRIBUTORS]
        )

    def _share(self, amount: float) -> float:
        return round(min(1, amount / self._total), 3)


def _unless_close(amounts: dict[str, float], present: str | None) -> str:
    """The largest, unless the present one is nearly as large."""
    largest = max(amounts, key=lambda name: amounts[name])
    close = present in amounts and amounts[present or ""] * _CLEARLY_LARGER >= amounts[largest]
    return present if present and close else largest
