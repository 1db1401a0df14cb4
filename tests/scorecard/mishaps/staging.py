"""Runs a round: its healthy twin, and then its mishaps, each with a window of its own."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tests.scorecard.mishaps.mishap import until_agent_recovers
from tests.scorecard.scoring import Answer, Check, Evidence, Question, Window

# The chart's default, which is not passed to it.
INTERVAL = 5
#: A harm is listed for 10 s after its end, and a sample's kills and waits come with the next.
PAUSE = 2 * INTERVAL + 2
TWIN_SECONDS = 4 * INTERVAL
_PACE = Check("longest interval", most=1.2 * INTERVAL)


def step(scene, mishaps, name, found):
    """Add what each yields to `found`. A step that fails costs only its own mishap."""
    for mishap in mishaps:
        try:
            found.setdefault(mishap.name, []).extend(getattr(mishap, name)(scene) or ())
        except Exception as error:
            traceback.print_exc()
            found[mishap.name].append(Evidence(f"{name} failed: {str(error)[-300:]}:", None))


def run_round(scene, round_, user, notes):
    """Yields its windows. `notes` is a file for all that an operator would have read."""
    mishaps, found, healthy = round_.mishaps, {}, {}
    step(scene, mishaps, "prepare", found)
    scene.start(*sorted(round_.roles))
    # Many pods that start at once are a stage of their own, and no part of a healthy twin.
    until_agent_recovers(scene)
    step(scene, mishaps, "load", found)

    start, earlier = scene.read().time, _events(scene)
    time.sleep(TWIN_SECONDS)
    step(scene, mishaps, "healthy", healthy)
    before, middle = _events(scene), scene.read().time
    pooled = [
        replace(each, what=f"{name}: {each.what}") if isinstance(each, Evidence) else each
        for name in healthy
        for each in healthy[name]
    ]
    twin = _window(round_.stages[0], start, middle, [*pooled, _PACE], {})
    yield replace(twin, events=_new(earlier, before))

    began = time.monotonic()
    step(scene, mishaps, "begin", found)
    time.sleep(max(0, began + round_.ask_after - time.monotonic()))
    questions = (e for each in found.values() for e in each if isinstance(e, Question))
    commands = list(dict.fromkeys((*(each.command for each in questions), *round_.commands)))
    with ThreadPoolExecutor(2) as pool:
        asked = dict(zip(commands, pool.map(lambda each: _ask(user, each), commands), strict=True))
    alerts = scene.cluster.prometheus.alerts()
    time.sleep(max(0, began + round_.seconds - time.monotonic()))
    step(scene, mishaps, "end", found)
    step(scene, mishaps, "recovered", found)
    scene.calm()
    time.sleep(PAUSE)
    end, events = scene.read().time, _new(before, _events(scene))

    with notes.open("a") as file:
        print(f"===== {round_.name}", *_as_text(asked, events, alerts), sep="\n", file=file)
    windows = [_window(name, middle, end, each, asked) for name, each in found.items()]
    yield from _shared(round_, windows, events)


def _window(name, start, end, found, asked):
    answers, evidence, checks, questions = (
        [each for each in found if isinstance(each, kind)]
        for kind in (Answer, Evidence, Check, Question)
    )
    questions = [replace(asked[each.command], pattern=each.pattern) for each in questions]
    return Window(name, start, end, answers, evidence, checks=checks, questions=questions)


def _shared(round_, windows, events):
    """Each answers for its own causes. The last one has all else, and the agent's pace."""
    if windows[1:]:
        windows = [replace(w, only=[each.cause for each in w.answers]) for w in windows]
        others = [cause for each in windows for cause in each.only]
        ran = [Evidence("mishaps", len(windows))]
        start, end = windows[0].start, windows[0].end
        windows.append(Window(round_.stages[-1], start, end, evidence=ran, others=others))
    *first, last = windows
    quiet = not any(each.answers for each in windows)
    checks = last.checks + [_PACE] * round_.paced
    return [*first, replace(last, checks=checks, events=events * quiet)]


def _ask(user, command):
    began = time.monotonic()
    done = user.kubectl("allocwatch", *command.split())
    seconds = round(time.monotonic() - began, 1)
    return Question(command, said=done.stderr + done.stdout, seconds=seconds)


def _events(scene):
    found = scene.cluster.api.get(
        "events", "--all-namespaces", "--field-selector=source=allocwatch"
    )
    return {
        each["metadata"]["uid"]: f"{each['reason']} on {each['involvedObject']['name']}: "
        + each["message"]
        for each in found["items"]
    }


def _new(before, after):
    return [text for uid, text in after.items() if uid not in before]


def _as_text(asked, events, alerts):
    for each in asked.values():
        yield f"$ kubectl allocwatch {each.command}  # {each.seconds} s\n{each.said}"
    yield from (f"Event {each}" for each in events)
    for each in alerts:
        yield f"{each['state']} {each['labels']['alertname']}: {each['annotations'].get('summary')}"
