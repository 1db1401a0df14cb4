"""What a sample of the index keeps of its harms and slowdowns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from allocwatch.model.ended_spells import EndedSpells
from allocwatch.model.evidence.named import named
from allocwatch.model.felt import Change, Field, Spell, largest
from allocwatch.model.phases import Phase, Victim
from allocwatch.model.report import Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.sample import BIN_SECONDS, Sample
from allocwatch.model.summary.gravest import MAX_LISTED
from allocwatch.model.thinning import ThinnedSample, joined_spells
from allocwatch.model.thresholds import ENDS_SECONDS

#: Of more slowdowns than this, whom they were behind would be most of the time to read them.
_MOST_IN_FULL = 100
#: As many as `why` tells.
_COSTLIEST_OF_EACH = 3


class IndexTroubles:
    """Of one sample. Give it each report that the sample stands for."""

    def __init__(self) -> None:
        self._phases: list[Phase] = []
        #: Those that may go on, that may go on from the sample before, and all the others.
        self._open: list[Spell] = []
        self._earlier: list[Spell] = []
        self._spells: list[Spell] = []
        self._lesser: Counter[str] = Counter()
        self._sift_above = 2 * MAX_LISTED
        self._names: dict[ConsumerId, dict[str, Any]] = {}

    def add(self, sample: Sample, report: Report) -> None:
        phase = _phase(sample, report)
        # The first with no harm ends those before it, which can be in the sample before.
        ends = not self._phases or self._phases[-1].harms
        if ends or phase.harms or phase.named or phase.snapshots:
            self._phases.append(phase)
        began = self._phases[0].time - self._phases[0].seconds
        spells, self._open = joined_spells([*self._open, *report.slowdowns]), []
        for each in spells:
            if each.end > report.time - ENDS_SECONDS - BIN_SECONDS:
                self._open.append(each)
            else:
                kept = self._earlier if each.start < began + BIN_SECONDS else self._spells
                kept.append(self._with_shared_names(each))
        if len(self._spells) > self._sift_above:
            self._sift()

    def into(self, sample: ThinnedSample) -> ThinnedSample:
        self._sift()
        return structs.replace(
            sample,
            snapshots=(),
            phases=tuple(self._phases),
            slowdowns=(*self._earlier, *self._open),
            ended=EndedSpells.of(self._spells, self._lesser),
        )

    def _with_shared_names(self, spell: Spell) -> Spell:
        """As decoded, each holder has a copy of its names, which is most of a spell's size."""
        behind = tuple(
            structs.replace(each, **self._names.setdefault(each.bare(), each.identity()))
            for each in spell.felt.behind
        )
        return structs.replace(spell, felt=structs.replace(spell.felt, behind=behind))

    def _sift(self) -> None:
        spells, told = self._spells, set(map(id, _told(self._spells)))
        if len(spells) > _MOST_IN_FULL:
            self._lesser.update(each.who.key for each in spells if id(each) not in told)
            self._spells = [_shortened(each) for each in spells if id(each) in told]
        self._sift_above = len(self._spells) + MAX_LISTED


def _phase(sample: Sample, report: Report) -> Phase:
    keys, places = {h.victim.key for h in report.harms}, {h.at for h in report.harms}
    victims = (each for each in report.consumers if each.key in keys) if keys else ()
    return Phase(
        time=report.time,
        seconds=report.interval,
        harms=report.harms,
        victims={each.key: Victim(each.cpu.waited, each.stalls) for each in victims},
        disks={name: disk for name, disk in report.machine.disks.items() if name in places},
        named=tuple(dict.fromkeys((who.bare(), subject) for who, subject in named(report))),
        snapshots=sample.snapshots,
    )


def _shortened(spell: Spell) -> Spell:
    """Without those it was behind for a lesser cause, unless they are blamed."""
    cause, blamed = spell.slowdown.cause, spell.blamed
    behind = tuple(each for each in spell.felt.behind if each.cause == cause or each in blamed)
    return structs.replace(spell, felt=structs.replace(spell.felt, behind=behind))


def _told(spells: Sequence[Spell]) -> Iterator[Spell]:
    """Those that a report lists, and that a verdict, a change or a hurt can come from."""
    ranked = sorted(spells, key=lambda each: -each.felt.all_lost)
    yield from ranked[:MAX_LISTED]
    counts: Counter[str] = Counter()
    changes: dict[tuple[str, Field], Change] = {}
    blamed: dict[object, list[Spell]] = {}
    for each in ranked:
        counts[key := each.who.key] += 1
        if counts[key] <= _COSTLIEST_OF_EACH:
            yield each
        for change in each.felt.changes:
            costlier = changes.get((key, change.field))
            if not costlier or costlier not in largest([change, costlier]):
                changes[key, change.field] = change
                yield each
        for who in each.blamed:
            blamed.setdefault((key, who.key, who.cause), []).append(each)
    for same in blamed.values():
        yield min(same, key=lambda each: each.start)
        yield max(same, key=lambda each: (each.length, -each.start))
