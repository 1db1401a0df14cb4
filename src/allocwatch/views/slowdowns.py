"""The one wording of a slowdown. It says who was waited behind, and accuses nobody."""

from collections.abc import Sequence

from allocwatch.model.felt import MAX_FACTOR, Behind, Slowdown, Spell
from allocwatch.model.thresholds import MOST
from allocwatch.views import advice, changes
from allocwatch.views.causes import WORDS
from allocwatch.views.names import MAX_NAMES, everyone, title, workload_title
from allocwatch.views.times import duration


def figure(factor: float) -> str:
    return f"{factor:.1f}" if factor < 9.95 else f"{factor:.0f}"


def times_slower(factor: float, floor: bool = False) -> str:
    return f"{'at least ' * (floor or factor >= MAX_FACTOR)}{figure(factor)} times slower"


def how(slowdown: Slowdown) -> str:
    words = WORDS[slowdown.cause] if slowdown.cause else None
    return words.slowed + words.place(slowdown.at) if words else ""


def _holder(spell: Spell, who: Behind) -> str:
    return "its own replicas" if who.group == spell.who.group else workload_title(who, who.pods)


def predicate(spell: Spell, past: bool = True) -> str:
    """Such as "ran 1.9 times slower for 30 s, waiting for a CPU behind batch/cruncher"."""
    slowdown = spell.slowdown
    if slowdown.cause == "hung":
        verb = "was" if past or spell.lull else "has been"
        return f"{verb} {how(slowdown)} for {duration(spell.stopped)}"
    slower = times_slower(slowdown.factor, slowdown.saturated)
    verb = "ran" if past or spell.lull else "has run"
    text = f"{verb} {slower} for {duration(spell.length)}, {how(slowdown)}"
    if not (slowdown.cause and WORDS[slowdown.cause].queues and (holders := spell.behind)):
        return text
    shares = [each.seconds / spell.felt.lost[slowdown.cause] for each in holders]
    if shares[0] >= 0.9:
        return f"{text} behind {_holder(spell, holders[0])}"
    named = zip(holders[:MAX_NAMES], shares, strict=False)
    return f"{text} behind " + ", ".join(f"{_holder(spell, h)} ({n:.0%})" for h, n in named)


def describe_spells(spells: Sequence[Spell], past: bool = True) -> str:
    """The figures are the first one's."""
    first = spells[0]
    others = everyone(each.who for each in spells if each.who.key != first.who.key)
    return f"{title(first.who)} {predicate(first, past)}." + f" Also slowed: {others}." * bool(
        others
    )


def what_to_do(spell: Spell) -> str:
    """For a slowdown that is no harm."""
    if told := " ".join(map(changes.describe, spell.felt.changes)):
        return told
    # Holding back one that caused the smaller part would leave the slowdown.
    for each in spell.blamed:
        if each.seconds >= MOST * spell.felt.all_lost:
            return advice.for_cause(each.cause, each)
    return WORDS[cause].advice_for(spell.slowdown.at) if (cause := spell.slowdown.cause) else ""
