"""What this checkout offers to users, and what it reads from their stored files.

At a release, put these into a new folder of tests/fixtures/releases: the chart as chart.tgz, and a
recording.rec, a capture.tar.gz and a history/ folder that the release wrote. Then run

    .venv/bin/python -m tests.offered tests/fixtures/releases/NAME
"""

import json
import re
import sys
from collections import Counter
from contextlib import nullcontext
from email.utils import formatdate
from functools import cache
from pathlib import Path
from unittest import mock

import httpx2 as httpx
import msgspec
import yaml
from click.testing import CliRunner

from allocwatch.agent import loop
from allocwatch.agent.announcer import Announcer
from allocwatch.agent.history import History
from allocwatch.agent.last_run import how_it_ended
from allocwatch.agent.routes import routes
from allocwatch.agent.state import State
from allocwatch.cli.main import main
from allocwatch.model.samples.processes import Breakdown
from allocwatch.model.timeline import Timeline
from allocwatch.store.files import open_recording
from allocwatch.store.folder import Run
from allocwatch.views.metrics.catalogue import METRICS
from tests.testbed import CHART, REPOSITORY

FIXTURES = REPOSITORY / "tests/fixtures"
STAGED = FIXTURES / "recordings/staged-node-v1.rec"
#: A field shows only where it has a value, so these have every kind of trouble between them.
HISTORY = FIXTURES / "releases/e187bd9/history"
CAPTURE = FIXTURES / "releases/e187bd9/capture.tar.gz"
FULL_DISK = FIXTURES / "recordings/scenes/a-full-nvme.rec"
#: A disk of the test node, which is a key in the JSON.
DEVICE = "vda"


@cache
def printed(*arguments):
    """Each JSON value that a command prints."""
    result = CliRunner().invoke(main, [*map(str, arguments), "-o", "json"], catch_exceptions=False)
    assert result.exit_code in (0, 1), result.stderr
    values = result.stdout.splitlines() if arguments[0] == "top" else [result.stdout]
    return list(map(json.loads, values))


def paths(tree, prefix):
    found = set()
    if isinstance(tree, list):
        for each in tree:
            found |= paths(each, prefix)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            found |= {f"{prefix}.{key}", *paths(value, f"{prefix}.{key}")}
    return found


def _declared(kind, prefix):
    """The same for a msgspec type, whose real output takes a kernel."""
    for field in getattr(kind, "fields", ()):
        yield f"{prefix}.{field.encode_name}"
        yield from _declared(field.type, f"{prefix}.{field.encode_name}")
    if item := getattr(kind, "item_type", None):
        yield from _declared(item, prefix)


def _agent():
    """An agent lives through the samples. Gives its log, and some scrapes by their time."""
    log, scrapes = [], {}
    announcer = Announcer(log.append, None)

    def scraped(samples, state):
        for sample in samples:
            said = len(log)
            yield sample
            if len(log) > said:
                scrapes[sample.time] = state.metrics()

    for file in (STAGED, *sorted(HISTORY.glob("*-notable.*"))):
        state = State(5, "default")
        with open_recording(str(file)) as samples:
            loop.run(scraped(samples, state), Timeline(), state, announcer, History())
    last = msgspec.json.decode((HISTORY / "last-run.json").read_bytes(), type=Run)
    announcer.announce_ending(how_it_ended(last, HISTORY, 0.1), "node1")
    return [json.loads(line) for line in log], scrapes


def _nodes(scrapes):
    """Each scrape is a node of its own."""

    def answer(request):
        time = float(re.search(r"/pods/(.+):", request.url.path)[1])
        return httpx.Response(200, content=scrapes[time], headers={"Date": formatdate(time)})

    cluster = mock.Mock()
    cluster.agents = {
        str(time): mock.Mock(state="Running", namespace="ops", pod=time, port=9753)
        for time in scrapes
    }
    cluster.nodes.return_value = list(cluster.agents)
    cluster.kubectl.proxy.return_value = nullcontext()
    with (
        mock.patch("allocwatch.cli.nodes.open_cluster", return_value=cluster),
        mock.patch.object(httpx, "HTTPTransport", return_value=httpx.MockTransport(answer)),
    ):
        return printed("nodes")


def _json():
    log, scrapes = _agent()
    settings = ("--capacity=cpu=4,memory=16Gi", "--kubelet-flags=")
    outputs = {
        "top": [printed("top", "--replay", each) for each in (STAGED, HISTORY)],
        "report": [printed("report", each) for each in (STAGED, HISTORY, FULL_DISK)],
        "report --what-if": printed("report", STAGED, "--what-if=--system-reserved=memory=1200Mi"),
        "why": printed("why", "shop/checkout", "--replay", STAGED),
        "recommend": printed("recommend", STAGED, "--min-duration=1m"),
        "explain": printed("explain", "--root", CAPTURE),
        "audit": [printed("audit", "--root", CAPTURE), printed("audit", *settings)],
        "whois": printed("whois", (FIXTURES / "oom-kmsg.txt").read_text()),
        "nodes": _nodes(scrapes),
    }
    for line in log:
        outputs.setdefault(f"serve {line['event']}", []).append(line)
    found = {path for name, output in outputs.items() for path in paths(output, name)}
    return found | set(_declared(msgspec.inspect.type_info(Breakdown), "top --processes"))


def _options():
    for name in main.list_commands(None):
        yield name
        for each in main.get_command(None, name).params:
            if each.param_type_name == "option":
                for flag in (*each.opts, *each.secondary_opts):
                    yield f"{name} {flag}"
                    yield from (f"{name} {flag} {c}" for c in getattr(each.type, "choices", ()))


def interfaces():
    return {
        "options": set(_options()),
        "json": _json(),
        "metrics": {f"{m.name} {m.kind} {label}" for m in METRICS for label in ("-", *m.labels)},
        "alerts": set(re.findall(r"alert: (\w+)", (CHART / "files/alerts.yaml").read_text())),
        "routes": set(routes(mock.Mock(), mock.Mock())),
        "values": paths(yaml.safe_load((CHART / "values.yaml").read_text()), "values"),
    }


def documented(fields):
    """Those whose every name is in the manual, which promises all those of `nodes`."""
    manual = "".join(page.read_text() for page in REPOSITORY.glob("docs/**/*.md"))
    words = {DEVICE, *re.findall(r"[\w-]+", manual)}
    return {f for f in fields if f.startswith("nodes.") or words.issuperset(f.split(".")[1:])}


def _name(who):
    return who and "/".join(filter(None, (who["namespace"], who["name"])))


def measured(path):
    """What a recording or a folder holds, whatever the rule makes of it."""
    reports, (summary,) = printed("top", "--replay", path), printed("report", path)
    cpu, memory = Counter(), Counter()
    for report in reports:
        for each in report["consumers"]:
            cpu[_name(each)] += (each["cpu"]["used"] or 0) * report["interval"]
            memory[_name(each)] = max(memory[_name(each)], each["memory"]["used"] or 0)
    pods = summary["slices"]["kubepods"]
    return {
        "intervals": summary["intervals"],
        "times": [round(summary[each], 1) for each in ("start", "end", "observed")],
        "pods' peaks": [round(pods[each]["peak"], 3) for each in ("cpu", "memory")],
        "cpu seconds": {name: round(seconds, 1) for name, seconds in cpu.items()},
        "most memory": dict(memory),
        "incidents": [
            f"{each['time']} {each['kind']} {each['scope']} {_name(victim)}"
            for report in reports
            for each in report["incidents"]
            for victim in each["victims"]
        ],
        "outages": sorted(f"{o['since']} {o['name']} {o['state']}" for o in summary["outages"]),
        "findings": sorted({each["id"] for each in summary["findings"]}),
    }


def judged(folder):
    """The verdicts in a folder's thinned files, which cannot be reached again from them."""
    reports = [
        report
        for file in sorted(folder.glob("*-thinned.*"))
        for report in printed("top", "--replay", file)
    ]
    return {
        "harms": [
            f"{report['time']} {_name(each['victim'])} {each['cause']} {each['stalled']:.3f} "
            f"{_name(each['culprit'])}"
            for report in reports
            for each in sorted(report["harms"], key=lambda h: (_name(h["victim"]), h["cause"]))
        ],
        "suspects": [_name(each["suspect"]) for report in reports for each in report["incidents"]],
    }


def captured(file):
    (explained,), (audited,) = printed("explain", "--root", file), printed("audit", "--root", file)
    figures = ("capacity", "kube_reserved", "system_reserved", "allocatable", "requests")
    return {
        "node": [explained["name"], explained["pods"]],
        "budgets": {
            resource: [each[figure] for figure in figures]
            for resource, each in explained["resources"].items()
        },
        "memory used": explained["resources"]["memory"]["used"],
        "cgroups": {
            f"{each['cgroup']} {each['file']}": each["actual"] for each in audited["cgroups"]
        },
    }


STORED = {
    "recording": lambda release: measured(release / "recording.rec"),
    "history": lambda release: measured(release / "history"),
    "thinned": lambda release: judged(release / "history"),
    "capture": lambda release: captured(release / "capture.tar.gz"),
}


if __name__ == "__main__":
    release, offered = Path(sys.argv[1]), interfaces()
    offered["json"] = documented(offered["json"])
    listed = {kind: sorted(names) for kind, names in offered.items()}
    stored = {kind: read(release) for kind, read in STORED.items()}
    (release / "offered.json").write_text(json.dumps(listed, indent=1) + "\n")
    (release / "stored.json").write_text(json.dumps(stored, indent=1) + "\n")
