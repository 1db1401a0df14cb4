"""Applies the CPU figures that `why` prints, and measures whether they cure the latency."""

from dataclasses import replace
from statistics import fmean
from time import sleep, time

from tests.scorecard.services.card import compare, milliseconds
from tests.scorecard.services.cases import CASES
from tests.scorecard.services.latency import latencies
from tests.scorecard.services.running import labs, phase
from tests.scorecard.tables import markdown

FIELDS = {"requests.cpu": "request", "limits.cpu": "limit", "CPUQuota": "limit"}
CURED = 1.2
ALONE, TRIED, DRAIN = 3, 8, 1
COLUMNS = ("Case", "Change", "Alone (ms)", "Unchanged", "As printed", "Half of it", "Result")


def applied(case, change, cores):
    """The case after a change to the service or its neighbour. No request exceeds its limit."""

    def altered(pod):
        pod = replace(pod, **{FIELDS[change["field"]]: cores})
        return replace(pod, request=min(pod.request, pod.limit or pod.request))

    if change["target"]["name"] == "service":
        return altered(case)
    return replace(case, neighbour=altered(case.neighbour))


def half(change):
    """Half as much help: for a limit on the neighbour, that is twice the figure."""
    return change["value"] * (0.5 if change["target"]["name"] == "service" else 2)


def try_all(folder, names):
    """Each figure is tried by itself. Returns whether all cured, and none was twice the need."""
    compared = {name: compare(folder, name) for name in names}
    changes = {
        name: [change for change in each.said["changes"] if change["field"] in FIELDS]
        for name, each in compared.items()
    }
    rows = []
    for name, new_lab in labs([name for name in names if changes[name]]):
        for change in changes[name]:
            alone, printed, halved = _measure(new_lab, CASES[name], change)
            result = "not enough" if printed > CURED else "too much" if halved <= CURED else "right"
            what = f"{change['target']['name']} `{change['field']}` {change['value']:g}"
            ratios = (f"{each:.2f}x" for each in (compared[name].felt.ratio, printed, halved))
            rows.append([f"`{name}`", what, milliseconds(alone), *ratios, result])
            print(*rows[-1], sep="; ", flush=True)
    print(f"\n{markdown(COLUMNS, rows)}")
    return bool(rows) and all(row[-1] == "right" for row in rows)


def _measure(new_lab, case, change):
    """The mean latency alone, and as a multiple of that with the figure and with half of it."""
    # A first request moves a pod to another tier, so the pod starts with the change.
    with new_lab(applied(case, change, change["value"])) as lab:
        calm, tried = [], []
        for cores in (change["value"], half(change)):
            calm.append(phase(lab, time() + ALONE))
            with lab.troubled(applied(case, change, cores)):
                tried.append(phase(lab, time() + TRIED))
            sleep(DRAIN)
        timings = lab.timings()
    alone = fmean(took for each in calm for took in latencies(timings, each))
    return alone, *(fmean(latencies(timings, each)) / alone for each in tried)
