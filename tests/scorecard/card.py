"""Replays the saved recordings, and prints the scorecard."""

import json
import time
from collections import defaultdict

from tests.scorecard.baselines import BASELINES, guesses
from tests.scorecard.scoring import Answer, Evidence, Window, between, judge, passes
from tests.scorecard.tables import markdown
from tests.testbed.agent import ALLOCWATCH
from tests.testbed.shell import run

COLUMNS = ("Stage", "Right answer", "Staged", "Named", "Missed", "Wrongly accused")
OURS = "allocwatch"


def read_windows(path):
    """One for each planned stage. A stage that the run never reached has no evidence."""
    saved = json.loads(path.read_text())
    windows = {}
    for each in saved["windows"]:
        each["answers"] = [Answer(**answer) for answer in each["answers"]]
        each["evidence"] = [Evidence(**evidence) for evidence in each["evidence"]]
        windows[each["stage"]] = Window(**each)
    return [windows.get(name, Window(name, 0, 0)) for name in saved["planned"]]


def score(folders):
    """Print what went wrong and then the tables. Returns whether the scorecard is passed."""
    results = defaultdict(list)
    for path in (path for folder in folders for path in sorted(folder.glob("seed-*.json"))):
        replay = run(*ALLOCWATCH, "top", "--replay", path.with_suffix(".jsonl.zst"), "-o", "json")
        reports = [json.loads(line) for line in replay.splitlines()]
        windows = read_windows(path)
        judged = [judge(window, reports) for window in windows]
        notes = [f"{each.window.stage}: {note}" for each in judged for note in _notes(each)]
        notes += [f"between stages, not scored: {x}" for x in _spans(between(windows, reports))]
        for note in notes:
            print(f"{path.with_suffix('')} {note}")
        results[OURS] += judged
        for name, figure in BASELINES.items():
            results[name] += [judge(w, reports, guesses(w, reports, figure)) for w in windows]
    passed = passes(results[OURS]) and all(beats(results[OURS], results[x]) for x in BASELINES)
    print(f"\n{table(results[OURS])}\n\n{comparison(results)}")
    print(f"\n{'Passed' if passed else 'FAILED'}")
    return passed


def table(results):
    stages = defaultdict(list)
    for each in results:
        stages[each.window.stage].append(each)
    rows = [(f"`{name}`", _answer(group), *_sums(group)) for name, group in stages.items()]
    return markdown(COLUMNS, [*rows, ("All", "", *_sums(results))])


def comparison(results):
    rows = [(name, *_culprits(judged)) for name, judged in results.items()]
    return markdown(("Rule", "Culprits named", "Missed", "Wrongly accused"), rows)


def beats(ours, theirs):
    """No worse in either column, and better in one."""
    (named, _, wrong), (their_named, _, their_wrong) = _culprits(ours), _culprits(theirs)
    return (
        named >= their_named and wrong <= their_wrong and named - wrong > their_named - their_wrong
    )


def _culprits(results):
    """Outages are left out, since no baseline could name one."""
    return (
        sum(answer.cause != "outage" for each in results for answer in each.named),
        sum(answer.cause != "outage" for each in results for answer in each.missed),
        sum(len(each.wronged) for each in results),
    )


def _answer(results):
    windows = [each.window for each in results if each.window.evidence]
    if not windows:
        return ""
    causes = " and ".join(each.cause for each in windows[0].answers)
    answer = {"": "nobody", "outage": "the outage"}.get(causes, f"{causes} culprit")
    harmless = sum(not (each.void or each.window.incidents) for each in results)
    return f"{answer}; no harm in {harmless}" if causes and harmless else answer


def _sums(results):
    incidents = any(each.window.answers for each in results)
    return (
        f"{sum(not each.void for each in results)} of {len(results)}",
        sum(len(each.named) for each in results) if incidents else "",
        sum(len(each.missed) for each in results) if incidents else "",
        sum(len(each.wronged) for each in results),
    )


def _notes(result):
    window = result.window
    if result.void:
        yield result.void
    for answer in result.missed:
        yield f"MISSED {answer.name} ({answer.cause}), {_clock(window.start, window.end)}"
    for span in _spans(result.wrong):
        yield f"WRONGLY ACCUSED {span}"


def _spans(claims):
    times = defaultdict(list)
    for claim in claims:
        times[f"{claim.name} ({claim.detail})"].append(claim.time)
    return [f"{what}, {_clock(min(each), max(each))}" for what, each in times.items()]


def _clock(*times):
    return " to ".join(time.strftime("%H:%M:%S", time.gmtime(each)) for each in times) + " UTC"
