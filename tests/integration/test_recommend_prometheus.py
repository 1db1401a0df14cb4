"""`recommend --prometheus` against a real Prometheus, backfilled with what the agent exports."""

import json
import random
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from msgspec.structs import replace

from allocwatch.clients.fleet import PIECE_SECONDS, Fleet
from allocwatch.clients.prometheus import Prometheus
from allocwatch.model.budgets.node import Resources
from allocwatch.model.samples.sample import Memory
from allocwatch.model.timeline import Timeline
from allocwatch.views.metrics.exposition import exposition
from allocwatch.views.metrics.scrape import Scrape
from allocwatch.views.text import plain
from tests.testbed.pki import Authority
from tests.testbed.shell import wait_for
from tests.unit.model.advice.test_exclusions import hog_for
from tests.unit.model.advice.test_recommendation import STAGED
from tests.unit.samples import GI, MI, daemon, node, pod, samples
from tests.unit.store.support import NASTY, is_plain, refusal, run, saved, unpacked

TOKEN = "a-test-token"
PASSWORD, PASSWORD_HASH = "pässword", "$2b$04$fmU7cZfpJW1HCpVMKBWIHejVjK3EDzLjAF0XRcV7CJARiJrHMerFK"
HOUR = 3600
#: Only these need the series of single consumers, which take long to backfill.
BLAMING = ("staged", "hog", "unscraped-hog")
#: So many samples make one scrape.
EVERY = {"sparse": 6, "unscraped-hog": 12, "bouts-scraped": 6, "bouts-missed": 6}
#: Its agents do not export this yet.
LACKS = {"older": "cpu_unmet_core_seconds_total"}


def load(count, seed, scale=1.0, starved=0.0, blind=False):
    rng = random.Random(seed)
    for number in range(count):
        kubelet = {
            "behind": {"pod/uid-web": starved},
            "memory": int((300 + rng.random() * 40) * MI * scale),
        }
        others = {"memory": Memory(GI, 200 * MI, 800 * MI, rng.randrange(90, 110) * MI)}
        ours = {"memory": GI + number % 50 * 60 * MI}
        if blind:
            kubelet = others = ours = {"memory": None, "waited": None}
        yield [
            pod("shop/web", 1, request=(2, 3 * GI), **ours),
            daemon("kubelet.service", rng.uniform(0.1, 0.2) * scale, **kubelet),
            daemon("backup.service", rng.uniform(0.2, 0.4) * scale, **others),
        ]


def bouts(first):
    """The kubelet is starved for 10 s of every 30."""
    pairs = zip(load(120, 10, starved=0.8), load(120, 10), strict=True)
    return [pair[(number - first) % 6 >= 2] for number, pair in enumerate(pairs)]


def history(name, pool, intervals, seconds, ended, source="bpf"):
    info = node(
        name=name,
        pool=pool,
        instance_type="m6i.xlarge",
        provider="eks",
        provisioner="karpenter",
        max_pods=58,
        distribution="bottlerocket",
        reserved_memory={"0": {"memory": "1Gi"}, "1": {"memory": "1Gi"}},
        enforced=("kube-reserved-compressible",),
        kube_reserved_cgroup="/runtime.slice",
        system_reserved_cgroup="/system.slice",
        kube_reserved=Resources(0.25, GI, GI, 0),
        eviction_hard={"memory.available": "100Mi", "nodefs.available": "7%"},
    )
    return ending_at(samples(*intervals, info=info, seconds=seconds, source=source), ended)


def ending_at(made, ended):
    shift = ended - made[-1].time
    return [
        replace(
            s,
            time=s.time + shift,
            started=s.started + shift,
            incidents=tuple(replace(each, time=each.time + shift) for each in s.incidents),
        )
        for s in made
    ]


def openmetrics(runs):
    """Each sample is scraped two seconds after it was taken, with the scraper's own labels."""
    series = defaultdict(list)
    for cluster, made, every in runs:
        timeline = Timeline()
        for number, sample in enumerate(made):
            if (report := timeline.push(sample)) and number % every == 0:
                text = exposition(Scrape(sample, report, timeline.ledger, "default")).decode()
                for row in text.splitlines():
                    left_out = row.startswith("#") or LACKS.get(cluster, "\n") in row
                    if not left_out and (cluster in BLAMING or "_consumer_" not in row):
                        name, value = row.replace("{", f'{{cluster="{cluster}",', 1).rsplit(" ", 1)
                        series[name].append(f"{name} {value} {sample.time + 2}\n")
    return "".join(row for rows in series.values() for row in rows) + "# EOF\n"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("prometheus"), int(time.time()) - 30
    restarted = history("twice", "restarted", load(120, 6), 5, now - 700)
    restarted += history("twice", "restarted", load(120, 7), 5, now)
    runs = {
        "short": [history("young", "new", load(24, 1, starved=0.4), 5, now)],
        "older": [history("young", "new", load(24, 1, starved=0.4), 5, now)],
        "bouts-scraped": [history("fitful", "new", bouts(4), 5, now)],
        "bouts-missed": [history("fitful", "new", bouts(2), 5, now)],
        "long": [
            history("old", "general", load(13 * 60, 2), 60, now),
            history("gone", "general", load(60, 3, scale=1.5), 60, now - 9 * HOUR),
            history(NASTY, NASTY, load(90, 4), 60, now),
        ],
        "sparse": [history("slow", "scraped-at-30s", load(720, 5), 5, now)],
        "blind": [history("blind", "blind", load(60, 8, blind=True), 5, now, "cgroupfs")],
        "restarted": [restarted],
        "staged": [ending_at(unpacked(STAGED.read_bytes()), now)],
        "east": [history("twin", "general", load(24, 9), 5, now)],
        "west": [history("twin", "general", load(24, 9, scale=2), 5, now)],
        "unscraped-hog": [
            history("brief", "hogged", hog_for(range(96, 132), 240, range(109, 113)), 5, now)
        ],
        "hog": [history("hogged", "hogged", hog_for(range(100, 130), 240), 5, now)],
    }
    scraped = [(c, made, EVERY.get(c, 1)) for c, each in runs.items() for made in each]
    (folder / "data.txt").write_text(openmetrics(scraped))
    backfill = ("promtool", "tsdb", "create-blocks-from", "openmetrics", "data.txt", "tsdb")
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    with prometheus(folder) as (url, ca):
        yield SimpleNamespace(url=url, ca=ca, runs=runs)


@contextmanager
def prometheus(folder, **web):
    authority = Authority(folder)
    certificate, key = authority.issue("prometheus", "/CN=prometheus", "127.0.0.1")
    tls = {"tls_server_config": {"cert_file": str(certificate), "key_file": str(key)}}
    (folder / "web.yml").write_text(json.dumps(tls | web))
    (folder / "prometheus.yml").write_text("{}")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = (
        *("prometheus", "--config.file=prometheus.yml", "--web.config.file=web.yml"),
        *("--storage.tsdb.path=tsdb", f"--web.listen-address={address}"),
    )

    def ready():
        try:
            return fetch(f"https://{address}/-/ready", authority.certificate)
        except HTTPError as error:
            return error.code == 401

    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for("Prometheus", ready, 60)
            yield f"https://{address}", authority.certificate
        finally:
            process.terminate()


def fetch(url, ca):
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(url) as answer:
        return answer.read()


@pytest.fixture
def gate(fleet):
    """Prometheus knows no bearer tokens or tenants itself; a proxy in front of it does."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(urlsplit(self.path))
            if self.path.startswith("/moved"):
                self.send_response(302)
                self.send_header("Location", self.path.removeprefix("/moved"))
                return self.end_headers()
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.send_error(401)
            if self.path.startswith("/tenants") and self.headers["X-Scope-OrgID"] != "team-a":
                return self.send_error(401, explain="no org id")
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(fetch(fleet.url + self.path.removeprefix("/tenants"), fleet.ca))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", asked=asked)
        server.shutdown()


def groups(*arguments, **options):
    result = run("recommend", *arguments, "--min-duration", "60s", "-o", "json", **options)
    return {group["group"]: group for group in json.loads(result.stdout)["groups"]}


def figures(group):
    """Those that are known."""
    kube, system, eviction = group["recommended"].values()
    named = {
        f"{n} {r}": v for n, each in (("kube", kube), ("system", system)) for r, v in each.items()
    }
    return {name: v for name, v in (named | {"eviction": eviction}).items() if v is not None}


def direct(fleet, cluster):
    return "--prometheus", fleet.url, "--ca-file", fleet.ca, "--selector", f'cluster="{cluster}"'


@pytest.mark.parametrize(
    "cluster",
    ["short", "older", "bouts-scraped", "bouts-missed", "long", "sparse", "blind", "restarted"],
)
def test_it_agrees_with_the_recordings(fleet, tmp_path, cluster):
    files = [saved(tmp_path, made, str(n)) for n, made in enumerate(fleet.runs[cluster])]
    recorded = {plain(name): group for name, group in groups(*files).items()}
    scraped = groups(*direct(fleet, cluster))
    assert scraped.keys() == recorded.keys()
    for name, expected in recorded.items():
        got = scraped[name]
        assert figures(got) == pytest.approx(figures(expected), rel=0.1)
        for resource, fit in expected["allocatable"].items():
            for field in ("allocatable_now", "requested", "fits"):
                assert got["allocatable"][resource][field] == fit[field]
        assert got["observed"] == pytest.approx(expected["observed"], rel=0.1)
        assert got["current"] == expected["current"]
        assert got["provider_default"] == expected["provider_default"]
        assert yaml.safe_load(got["snippet"])["evictionHard"]["nodefs.available"] == "7%"
        assert (got["distribution"], got["provisioner"]) == ("bottlerocket", "karpenter")
        assert got["pods_seen"] == expected["pods_seen"] == 1
        assert [each["numaNode"] for each in got["settings"]["reservedMemory"]] == [0, 1]


@pytest.mark.parametrize(
    ("cluster", "options", "left_out"),
    [
        ("staged", (), [("leak", "logshipper.service")]),
        ("staged", ("--exclude", "logshipper"), [("thrashing", None)]),
        ("hog", (), [("hog", "backup.service")]),
        ("unscraped-hog", (), [("hog", "backup.service")]),
        ("hog", ("--exclude", "backup.service"), []),
    ],
)
def test_it_leaves_out_what_a_recording_does(fleet, tmp_path, cluster, options, left_out):
    (recorded,) = groups(saved(tmp_path, *fleet.runs[cluster]), *options).values()
    (scraped,) = groups(*direct(fleet, cluster), *options).values()
    print(figures(recorded), figures(scraped))
    for group in (recorded, scraped):
        assert [(e["kind"], e["name"]) for e in group["exclusions"] if not e["counted"]] == left_out
    assert figures(scraped) == pytest.approx(figures(recorded), rel=0.1)
    assert scraped["usable"] == pytest.approx(recorded["usable"], rel=0.1)


def test_nodes_of_one_name_in_two_clusters_are_kept_apart(fleet):
    both = (*direct(fleet, "")[:-1], 'cluster=~"east|west"', "--min-duration=60s", "-o", "json")
    together = json.loads(run("recommend", *both).stdout)["groups"]
    alone = [groups(*direct(fleet, each))["general"] for each in ("east", "west")]
    assert [each["cluster"] for each in together] == ["cluster=east", "cluster=west"]
    assert list(map(figures, together)) == list(map(figures, alone))
    assert figures(alone[0]) != figures(alone[1])


def test_a_daemons_name_stays_text_in_a_query(fleet):
    assert "no series of" in refusal("recommend", *direct(fleet, "hog"), "--exclude", 'a"}\\')


def test_steps_longer_than_a_minute_keep_the_peaks(fleet, monkeypatch):
    """As over a week, which would take too long to backfill."""
    fine = groups(*direct(fleet, "long"))["general"]
    monkeypatch.setattr("allocwatch.clients.fleet._MAX_POINTS", 150)
    coarse = groups(*direct(fleet, "long"))["general"]
    assert figures(coarse) == pytest.approx(figures(fine), rel=0.1)
    assert coarse["growth"]["peak"] == fine["growth"]["peak"] == pytest.approx(10 * MI)
    assert (
        coarse["evidence"]["kube"]["memory"]["peak"] == fine["evidence"]["kube"]["memory"]["peak"]
    )


def test_a_starved_kubelet_counts_and_unmeasured_waits_stay_unknown(fleet):
    starved = groups(*direct(fleet, "short"))["new"]["evidence"]["kube"]["cpu"]
    assert starved["of_which"] == pytest.approx(0.4)
    assert starved["p50"] == pytest.approx(0.55, abs=0.03)
    blind = groups(*direct(fleet, "blind"))["blind"]
    assert blind["evidence"]["kube"]["cpu"]["of_which"] is None
    assert blind["recommended"]["kube_reserved"]["memory"] is None


def test_since_and_grouping(fleet):
    whole = groups(*direct(fleet, "long"))["general"]
    assert whole["nodes"] == ["gone", "old"]
    assert whole["evidence"]["kube"]["memory"]["node"] == "gone"
    assert groups(*direct(fleet, "long"), "--since", "2h")["general"]["nodes"] == ["old"]
    assert list(groups(*direct(fleet, "long"), "--group-by", "instance-type")) == ["m6i.xlarge"]


def test_names_stay_text(fleet):
    text = run("recommend", *direct(fleet, "long"), color=True).stdout
    assert is_plain(text)
    assert plain(NASTY) in text


def test_a_long_range_is_split_into_pieces_that_join_up(fleet, gate):
    selector = ("--selector", '{cluster="long"}')
    groups("--prometheus", gate.url, *selector, env={"PROMETHEUS_TOKEN": TOKEN})
    ranges = sorted(
        {
            tuple(int(parse_qs(url.query)[name][0]) for name in ("start", "end", "step"))
            for url in gate.asked
            if url.path.endswith("query_range")
        }
    )
    assert len(ranges) == 3
    assert all(end - start <= PIECE_SECONDS for start, end, _ in ranges)
    assert [end + step for _, end, step in ranges[:-1]] == [start for start, _, _ in ranges[1:]]


def test_the_token(gate, tmp_path):
    file = tmp_path / "token"
    assert "--token-file" in refusal("recommend", "--prometheus", gate.url)
    file.write_text("wrong")
    assert "Check the token" in refusal("recommend", "--prometheus", gate.url, "--token-file", file)
    file.write_text(f"{TOKEN}\r\n")
    assert "new" in groups("--prometheus", gate.url, "--token-file", file, "--since", "10m")
    gate.asked.clear()
    moved = ("--prometheus", f"{gate.url}/moved", "--token-file", file)
    assert "redirects" in refusal("recommend", *moved)
    assert len(gate.asked) == 1


def test_a_tenant_and_no_pattern_for_a_metrics_name(gate):
    arguments = ("--prometheus", f"{gate.url}/tenants", "--selector", 'cluster="long"')
    token = {"PROMETHEUS_TOKEN": TOKEN}
    assert "X-Scope-OrgID" in run("recommend", *arguments, code=2, env=token).stderr
    assert "general" in groups(*arguments, "--header", "X-Scope-OrgID: team-a", env=token)
    # Google's managed Prometheus refuses one.
    queries = [parse_qs(url.query)["query"][0] for url in gate.asked]
    assert [query for query in queries if "__name__" in query] == []


def test_a_node_that_is_gone_is_described_as_it_last_was(fleet):
    with closing(Prometheus(fleet.url, ca_file=fleet.ca)) as server:
        nodes = Fleet(server, 24 * HOUR, time.time(), 'cluster="long"').read(lambda _: None)
    (gone,) = (each.node for each in nodes if each.node.name == "gone")
    assert (gone.pool, gone.max_pods, gone.kube_reserved.memory) == ("general", 58, GI)


def test_basic_auth(tmp_path):
    with prometheus(tmp_path, basic_auth_users={"me": PASSWORD_HASH}) as (url, ca):

        def answer(password):
            arguments = ("recommend", "--prometheus", url, "--ca-file", ca, "--user", "me")
            return run(*arguments, code=2, env={"PROMETHEUS_TOKEN": password}).stderr

        assert "status 401" in answer("wrong")
        wait_for("its empty database to answer", lambda: "no allocwatch" in answer(PASSWORD), 30)


def test_refusals(fleet, tmp_path):
    assert "--ca-file" in refusal("recommend", "--prometheus", fleet.url)
    (tmp_path / "ca").write_text("not a certificate")
    assert "PEM" in refusal("recommend", "--prometheus", fleet.url, "--ca-file", tmp_path / "ca")
    assert "no allocwatch metrics" in refusal("recommend", *direct(fleet, "absent"))
    assert "parse error" in refusal("recommend", *direct(fleet, '"'))
