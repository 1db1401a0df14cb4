"""Two simple ways to pick a culprit, to compare allocwatch with.

They are given more than allocwatch is: when an incident happened, and in which resource. So they
never miss one for lack of a signal, and never accuse anyone in a quiet stage.
"""

from collections import Counter

from tests.scorecard.scoring import Claim, title

BASELINES = {"The largest user": "used", "Furthest above its request": "above"}


def guesses(window, reports, figure):
    """One claim for each incident that has a culprit. Replicas are added up as their workload."""
    during = [each for each in reports if window.holds(each["time"])]
    for cause in {each.cause for each in window.incidents} - {"outage"}:
        if cause == "disk":
            # Nobody requests a disk, so all use is above the request.
            amounts = Counter(window.operations)
        elif cause == "cpu":
            amounts = sum((_amounts(each, cause, figure) for each in during), Counter())
        else:
            fullest = sorted(during, key=lambda each: _amounts(each, "memory", "used").total())[-1:]
            amounts = sum((_amounts(each, cause, figure) for each in fullest), Counter())
        for name, _ in amounts.most_common(1):
            yield Claim(window.end, name, cause, figure)


def _amounts(report, resource, figure):
    amounts = Counter()
    for consumer in report["consumers"]:
        if consumer["kind"] in ("pod", "daemon"):
            use = consumer[resource]
            request = (use["request"] or 0) if figure == "above" else 0
            amounts[title(consumer)] += max(0, (use["used"] or 0) - request)
    return amounts
