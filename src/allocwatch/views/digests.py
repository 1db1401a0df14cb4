"""The words for what a digest holds."""

from collections.abc import Iterable, Iterator

from allocwatch.model.felt import Change
from allocwatch.model.report import Culprit
from allocwatch.model.summary.digest import Happening
from allocwatch.views import advice as advice_for
from allocwatch.views import changes
from allocwatch.views.causes import WORDS
from allocwatch.views.conditions import fault_in_brief, shortage_in_brief
from allocwatch.views.hidden_memory import for_hidden
from allocwatch.views.names import marked, title
from allocwatch.views.slowdowns import times_slower
from allocwatch.views.text import COMMAND, plain, size
from allocwatch.views.times import duration

_KILLS = {"oom": "OOM-killed", "userspace-oom": "killed for memory", "eviction": "evicted"}


def label(cause: str) -> str:
    """A later release's agent may know of more causes."""
    return WORDS[cause].slowed if cause in WORDS else _KILLS.get(cause, plain(cause))


def describe(what: Happening) -> str:
    """One or two sentences, which begin with a name or in lower case."""
    if not what.culprit:
        return f"{_what(what)}."
    role = "Culprit" if what.kind == "harm" else "Suspect"
    grew = f", which grew by {size(what.grew)}" if what.grew else ""
    return f"{_what(what)}. {role}: {marked(what.culprit, what.pods, hidden=what.hidden)}{grew}."


def _what(what: Happening) -> str:
    victim, lasted = title(what.victim) if what.victim else "a process", duration(what.seconds)
    if what.kind == "kill":
        often = f" {what.kills} times" * (what.kills > 1)
        return f"{victim} was {label(what.cause)}{often}{' at its own limit' * what.own_limit}"
    if what.kind == "outage":
        return plain(f"the {what.at} was {what.cause}") + f" for {lasted}" * bool(what.seconds)
    if what.kind == "memory":
        how = "was nearly used up" if what.cause == "low" else "was running out"
        return f"memory {how} for {lasted}, down to {size(what.left)}"
    if what.kind in ("fault", "shortage"):
        return _condition(what)
    if what.cause == "hung":
        return f"{victim} was hung{WORDS['hung'].place(what.at)} for {lasted}"
    slower = f"ran up to {times_slower(what.factor)}" if what.factor else "was held up"
    return f"{victim} {slower} for {lasted}, {label(what.cause)}"


def _condition(what: Happening) -> str:
    if what.kind == "fault":
        return f"the kernel logged {fault_in_brief(what.cause, what.at)}"
    if what.used is None:
        return f"the node was tainted for {plain(what.cause)} for {duration(what.seconds)}"
    holder = title(what.holder) if what.holder else None
    return shortage_in_brief(what.cause, what.at, what.used, holder)


def advice(what: Happening, figures: Iterable[Change] | None = None) -> str:
    if found := changes.distinct(what.changes if figures is None else figures):
        return " Also ".join(map(changes.describe, found))
    if what.hidden:
        return for_hidden(what.hidden)
    if what.kind == "outage":
        return plain(advice_for.for_daemon_out(str(what.at), what.cause))
    if what.kind in ("fault", "shortage"):
        return "run `allocwatch report` for that time, which says what to do."
    if what.own_limit and what.victim:
        return advice_for.for_own_limit(what.victim)
    if what.cause == "eviction" and not what.culprit:
        return ""
    cause = "memory" if what.kind in ("kill", "memory") else what.cause
    # Advice is for the workload, whose next pod has another name.
    culprit = Culprit(share=1, pods=2, **what.culprit.identity()) if what.culprit else None
    return advice_for.for_cause(cause, culprit) if cause in WORDS else ""


def commands(figures: Iterable[Change]) -> Iterator[str]:
    return (COMMAND + line for line in map(changes.command, changes.distinct(figures)) if line)
