"""The words of the audit's findings. A finding is stored as figures, and worded when shown."""

from collections.abc import Callable

from msgspec.structs import replace

from allocwatch.model.budgets.node import Finding
from allocwatch.model.findings import cgroups, cpu_weights, pods, reservations
from allocwatch.model.findings.figures import Figures, Wording

#: By the rule's id.
WORDINGS: dict[str, Wording] = (
    reservations.WORDINGS | cpu_weights.WORDINGS | cgroups.WORDINGS | pods.WORDINGS
)


def worded(finding: Finding) -> Finding:
    """Where another version stored other figures than today's words need, its own words stay."""
    wording, figures = WORDINGS.get(finding.id), Figures(finding)

    def today(words: str | Callable[[Figures], str] | None) -> str | None:
        try:
            return words(figures) if callable(words) else words
        except (KeyError, ValueError, ArithmeticError):
            return None

    return replace(
        finding,
        message=today(wording and wording.message)
        or finding.message
        or "This version of allocwatch has no words for this finding.",
        fix=today(wording and wording.fix) or finding.fix or "Run `allocwatch audit` on the node.",
    )
