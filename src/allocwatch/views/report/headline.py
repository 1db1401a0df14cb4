"""The few sentences that head a report."""

from allocwatch.model.summary.happenings import Outline, budgets_known
from allocwatch.model.summary.summary import Summary
from allocwatch.views.report import wording
from allocwatch.views.report.happenings import happenings

_MAX_HURT, _MAX_SLOWED = 4, 2


def headline(summary: Summary, outline: Outline) -> list[str]:
    """The gravest that happened, then of each budget the gravest overrun that those leave out."""
    told, sentences = happenings(summary, outline), []
    for some, most, noun, did in (
        ([each for each in told if each.happening.hurt], _MAX_HURT, "incident", "also did harm"),
        ([each for each in told if each.happening.near_misses], 1, "near miss", "also occurred"),
        ([e for e in told if e.happening.kind == "shortage"], 2, "shortage", "also occurred"),
        (
            [each for each in told if each.happening.slowed],
            _MAX_SLOWED,
            "slowdown",
            "also occurred",
        ),
    ):
        sentences += [f"{wording.when(summary, e.time)} {e.gist}" for e in some[:most]]
        if more := len(some[most:]):
            sentences.append(f"{wording.counted(more, f'lesser {noun}')} {did}.")
    sentences += [wording.told(summary, summary.episodes[place]) for place in outline.overruns]
    if outline.tone == "unknown":
        return ["No budget was known, so nobody can be called over."]
    rest = "." if all(budgets_known(summary)) else ", as far as it was measured."
    return sentences or [f"No interval was over budget{rest}"]
