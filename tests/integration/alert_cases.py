"""What each alert must and must not say. test_alerts.py hands these to `promtool test rules`.

Values are in promtool's notation, one for each scrape, and scrapes are 30 s apart.
"""

import json
from typing import NamedTuple

MI, GI = 2**20, 2**30
SCRAPES = 160
#: By the node's clock, which is far from promtool's.
KILLED_AT = 1_800_000_000.123
NO_SUSPECT = "No suspect can be named."
AWKWARD = 'system-serial\\x2dgetty.slice"} {{ 1 }}'


class Fired(NamedTuple):
    summary: str
    #: With the severity only where it is not that of the alert's first rule.
    labels: dict
    #: Only for a description that is a template.
    description: str | None = None


class Case(NamedTuple):
    name: str
    series: list
    #: By alert name, without "Allocwatch": all that fires at `minute`. An empty list is quiet.
    expected: dict
    minute: float


def series(metric, values=1, node="n1", **labels):
    """As scraped, with the target's labels. A number is a constant."""
    target = {"job": "allocwatch", "instance": node, "namespace": "ops", "pod": f"agent-{node}"}
    if metric != "up":
        metric, target = f"allocwatch_{metric}", target | {"node": node}
    pairs = ",".join(f"{k}={json.dumps(v)}" for k, v in (target | labels).items() if v)
    return {
        "series": f"{metric}{{{pairs}}}",
        "values": values if isinstance(values, str) else f"{values}+0x{SCRAPES}",
    }


def rising(per_second):
    return f"0+{per_second * 30}x{SCRAPES}"


def until(minute, first, step=0):
    return f"{first}{step:+}x{int(minute * 2)} stale"


def since(minute, value):
    return f"_x{int(minute * 2)} {value}+0x{SCRAPES}"


def turns(*values):
    """None is a scrape without the series."""
    return " ".join(["stale" if v is None else str(v) for v in values] * (SCRAPES // len(values)))


def pod(name):
    return {"slice": "kubepods", "consumer": name, "consumer_namespace": "shop"}


def daemon(name, slice_="system"):
    return {"slice": slice_, "consumer": name}


def agent(node="n1", **info):
    return [series("up", node=node), series("info", node=node, **info)]


def estimated(name):
    return series("consumer_request_estimated", **pod(name))


def restarted(inputs, minute):
    """The same series from two agent pods, which overlap for a minute."""
    both = []
    for each in inputs:
        first, step = each["values"].rsplit("x", 1)[0].split("+")
        successor = each["series"].replace('pod="agent-', 'pod="new-')
        both += [
            each | {"values": f"{first}+{step}x{minute * 2 + 2} stale"},
            {"series": successor, "values": f"_x{minute * 2} {each['values']}"},
        ]
    return both


def kill(who, scope, kind="oom", values=None, **labels):
    values = values or since(1, KILLED_AT)
    metric = "consumer_last_kill_timestamp_seconds"
    return series(metric, values, kind=kind, scope=scope, **who, **labels)


def called(who):
    return "/".join(filter(None, (who.get("consumer_namespace"), who["consumer"])))


def suspect(who, scope, later=0, values=None):
    metric, values = (
        "consumer_last_suspect_timestamp_seconds",
        values or since(1, KILLED_AT + later),
    )
    return series(metric, values, scope=scope, suspect=called(who), **who)


def kills():
    def oom(text):
        return on_node("NodeOOM", f"OOM on n1 {text}") | {"DaemonKilled": []}

    def cache(ending):
        return oom(f"at the limit that all pods share. Killed: shop/cache. {ending}")

    victim, nobody = kill(pod("cache"), "kubepods"), cache(NO_SUSPECT)
    for name, others, expected in (
        ("its suspect", [suspect(pod("import"), "kubepods")], cache("Suspect: shop/import.")),
        ("no suspect", [], nobody),
        ("an earlier incident's suspect", [suspect(pod("old"), "kubepods", -60)], nobody),
        ("a later eviction's suspect", [suspect(pod("else"), "unknown", 2)], nobody),
        ("two agent pods", [kill(pod("cache"), "kubepods", pod="new")], nobody),
    ):
        yield Case(f"an OOM pages at its first scrape, with {name}", [victim, *others], expected, 1)
    once = [kill(pod("cache"), "kubepods", values=f"_ _ {KILLED_AT} stale")]
    yield Case("an OOM outlasts its agent", once, nobody, 4)
    yield Case("an OOM resolves", once, {"NodeOOM": []}, 7)

    victims = [
        kill(who, "node", values=since(1, KILLED_AT + later))
        for later, who in enumerate((pod("web"), pod("db"), daemon(AWKWARD)))
    ]
    killed = f"Killed: shop/db, {AWKWARD}, shop/web. Suspect: {AWKWARD}."
    yield Case(
        "a daemon's leak that kills three is one page, and its name stays text",
        [*victims, suspect(daemon(AWKWARD), "node", 2)],
        oom(f"when the machine ran out of memory. {killed}"),
        1,
    )
    yield Case(
        "a userspace OOM daemon kills a pod",
        [kill(pod("web"), "unknown", "userspace-oom")],
        oom(f"by a userspace OOM daemon. Killed: shop/web. {NO_SUSPECT}"),
        1,
    )
    yield Case(
        "own limits, evictions, unknown limits and login sessions do not page",
        [
            *(kill(pod("leak"), scope) for scope in ("container", "pod", "unknown")),
            kill(pod("cache"), "unknown", "eviction"),
            kill(daemon("session-*.scope"), "daemon"),
        ],
        {"NodeOOM": [], "DaemonKilled": []},
        2,
    )
    kubelet, was = daemon("kubelet.service", "kube"), "A process of kubelet.service was OOM-killed"
    for kind, scope, ending in (
        ("oom", "daemon", "at its own memory limit."),
        ("oom", "unknown", "at a limit that is not known."),
        ("userspace-oom", "unknown", "by a userspace OOM daemon."),
    ):
        expected = on_node("DaemonKilled", f"On n1: {was} {ending}") | {"NodeOOM": []}
        earlier = suspect(daemon("backup.service"), "slice", -60)
        yield Case(
            f"a daemon is killed: {kind}, {scope}",
            [kill(kubelet, scope, kind), earlier],
            expected,
            1,
        )
    shared = "was OOM-killed at a limit that daemons share."
    text = f"On n1: A process of kubelet.service {shared} A process of a.service {shared}"
    yield Case(
        "two daemons killed at their slice's limit are one page",
        [
            kill(kubelet, "slice"),
            kill(daemon("a.service"), "slice", values=since(1, KILLED_AT - 1)),
            suspect(daemon("backup.service"), "slice"),
        ],
        on_node("DaemonKilled", f"{text} Suspect: backup.service."),
        1,
    )


def on_node(alert, summary, description=None, **labels):
    return {alert: [Fired(summary, {"node": "n1"} | labels, description)]}


def filler(name, values=200 * MI):
    who = pod(name)
    return series("node_memory_suspect_bytes", values, suspect=called(who), reason="grew", **who)


def harm(who, cause, values=0.8, **labels):
    critical = str(who["slice"] == "kube").lower()
    return series("consumer_harm_ratio", values, cause=cause, critical=critical, **who, **labels)


def memory(left, pressure=None, what="machine", low=None):
    """A node of 10Gi."""
    return [
        *agent(),
        series("node_memory_low", low or int(isinstance(left, int) and left < 512 * MI)),
        series("node_memory_capacity_bytes", 10 * GI),
        series("node_memory_headroom_bytes", left, until=what),
        series("node_memory_headroom_bytes", 5 * GI, until="kubepods_limit"),
        *([] if pressure is None else [series("node_memory_pressure_ratio", pressure)]),
    ]


def running_out(text):
    return on_node("MemoryRunningOut", f"n1 {text}")


def memory_running_out():
    def said(ending):
        stalls = "tasks stalled on it for 30% of the last 2 minutes"
        return running_out(f"has 256MiB of memory left; {stalls}. {ending}")

    tight, quiet = memory(256 * MI, 0.3), {"MemoryRunningOut": []}
    named = said("Suspect: shop/leak.")
    yield Case("a suspect", [*tight, filler("leak")], named, 3)
    yield Case("a suspect and a restart", restarted([*tight, filler("leak")], 1), named, 2)
    yield Case("a squeeze is not yet two minutes old", tight, quiet, 1.5)
    yield Case("no suspect", tight, said(NO_SUSPECT), 3)
    cleared = [*tight, filler("web", until(2.5, GI))]
    yield Case("a suspect that the agent has dropped", cleared, said(NO_SUSPECT), 3)
    flaky = [
        series("node_memory_capacity_bytes", turns(10 * GI, None)),
        series("node_memory_headroom_bytes", turns(256 * MI, None), until="machine"),
        series("node_memory_pressure_ratio", turns(0.3, None)),
        series("node_memory_low", turns(1, None)),
    ]
    yield Case("scrapes that fail", flaky, said(NO_SUSPECT), 2.5)
    yield Case("full without pressure", memory(64 * MI, 0.01), quiet, 20)
    yield Case("pressure with room", memory(3 * GI, 0.9), quiet, 20)
    yield Case("no PSI, full and level", memory(256 * MI), quiet, 20)
    cached = [
        *memory(0, what="eviction"),
        series("node_memory_headroom_bytes", GI, until="machine"),
    ]
    yield Case("no PSI, full of cache", cached, quiet, 20)
    for name, left, figure in (
        ("all but gone", 64 * MI, "64MiB"),
        ("falling", until(4, 512 * MI, -32 * MI), "256MiB"),
    ):
        expected = running_out(f"has {figure} of memory left. {NO_SUSPECT}")
        yield Case(f"no PSI, {name}", memory(left, low=1), expected, 4)
    kubelet = harm(daemon("kubelet.service", "kube"), "memory", culprit="shop/leak")
    text = "has 1GiB of memory left. kubelet.service stalls on memory. Suspect: shop/leak."
    yield Case("the kubelet thrashes", [*memory(GI), kubelet], running_out(text), 2)


def one_leak():
    """2620Mi go in 140 s. The agent has a trend from the scrape at 30 s, and the kill is at 150."""
    left = " ".join(str(n * MI) for n in (2620, 2063, 1505, 948, 390))
    leak = [
        *memory(f"{left} {2 * GI}+0x160", 0),
        series("node_memory_headroom_bytes", GI, until="eviction"),
        series("node_memory_left_seconds", "_ 111 81 51 21 stale", until="machine"),
        filler("leak", f"_ {GI}+0x3 stale"),
    ]
    quiet = {"NodeOOM": [], "NodeSilentWhileFilling": []}
    warned = running_out("has 1.47GiB of memory left, enough for 81 s. Suspect: shop/leak.")
    yield Case("a fast leak pages 80 s before the kill", leak, warned | quiet, 1)
    yield Case("a leak that was stopped", leak, {"MemoryRunningOut": []}, 4.5)
    kept = f"_x5 {KILLED_AT}+0x19 stale"
    kills = [
        kill(pod("cache"), "node", values=kept),
        suspect(pod("leak"), "node", values=kept),
    ]
    text = "OOM on n1 when the machine ran out of memory. Killed: shop/cache. Suspect: shop/leak."
    ticket = on_node("NodeOOM", text, severity="warning")
    held = "has 1GiB of memory left. Suspect: shop/leak. shop/cache has been OOM-killed."
    for minute in (2.5, 15):
        name = f"the kill that follows is no second page, at minute {minute}"
        yield Case(name, [*leak, *kills], running_out(held) | ticket, minute)
    yield Case("both end together", [*leak, *kills], quiet | {"MemoryRunningOut": []}, 18)

    first = [kill(pod("cache"), "node"), suspect(pod("leak"), "node"), *memory(256 * MI, 0.3)]
    expected = on_node("NodeOOM", text) | {"MemoryRunningOut": []}
    yield Case("a squeeze after the kill is no second page", first, expected, 10)

    frozen = [
        series("up", "1+0x4 0+0x160"),
        series("info", until(2, 1)),
        series("node_memory_capacity_bytes", until(2, 10 * GI)),
        series("node_memory_headroom_bytes", f"{left} stale", until="machine"),
        *leak[-2:],
    ]
    silent = running_out("was running out of memory, and has gone silent. Suspect: shop/leak.")
    yield Case("the silence that follows is no second page", frozen, silent | quiet, 20)

    slow = [*memory(2 * GI, 0), series("node_memory_left_seconds", until(5, 590, -30))]
    expected = running_out(f"has 2GiB of memory left, enough for 380 s. {NO_SUSPECT}")
    yield Case("a slow leak pages when it has lasted", slow, expected, 3.5)
    for name, values in (("a minute", "400 370 340 stale"), ("one scrape", "_ _ 60 stale")):
        starting = [*memory(2 * GI, 0), series("node_memory_left_seconds", values)]
        yield Case(f"a pod takes its memory for {name}", starting, {"MemoryRunningOut": []}, 1.5)


def silence():
    def last_seen(first, step, up="0+0x160", *others):
        return [
            series("up", f"1+0x10 {up}"),
            series("info", until(5, 1)),
            series("node_memory_capacity_bytes", until(5, 10 * GI)),
            series("node_memory_headroom_bytes", until(5, first, step), until="machine"),
            series("node_memory_pressure_ratio", until(5, 0)),
            *others,
        ]

    alert, falling = "NodeSilentWhileFilling", (3 * GI, -256 * MI)
    text = "n1 went silent while filling, with 5% of its memory left."
    leak = last_seen(*falling, "0+0x160", filler("leak", until(5, 2 * GI)))
    for minute in (8.5, 45):
        expected = on_node(alert, f"{text} Suspect: shop/leak.") | {"MemoryRunningOut": []}
        yield Case(f"silent while filling, at minute {minute}", leak, expected, minute)
    earlier = last_seen(*falling, "0+0x160", filler("warmup", until(1, 2 * GI)))
    nobody = on_node(alert, f"{text} {NO_SUSPECT}")
    yield Case("silent, and an earlier suspect is not named", earlier, nobody, 10)
    tipped = [filler("large", until(4.5, 3 * GI)), filler("bomb", f"_x10 {2 * GI} stale")]
    bomb = on_node(alert, f"{text} Suspect: shop/bomb.")
    yield Case(
        "silent, and the last suspect is named", last_seen(*falling, "0+0x160", *tipped), bomb, 10
    )
    for name, inputs in (
        ("silent with room", last_seen(5 * GI, 0)),
        ("silent, full and level", last_seen(256 * MI, 0)),
        ("removed while filling", last_seen(*falling, "stale")),
        ("back after a short silence", last_seen(*falling, "0+0x3 1+0x160")),
    ):
        yield Case(name, inputs, {alert: []}, 10)
    stuck = [
        *memory(f"{3 * GI}-{GI}x2 {512 * MI}+0x160", 0),
        series("last_sample_timestamp_seconds", "0+30x3 90+0x160"),
    ]
    yield Case("an agent that answers with one old sample", stuck, nobody, 9)


def stalls():
    kubelet, web = daemon("kubelet.service", "kube"), pod("web")
    page, reader = "KubeletStalledOnDisk", "Deployment batch/reader"
    for culprit, ending in (
        (reader, f"Culprit: {reader}."),
        ("", "No culprit can be named; the disk may just be slow."),
    ):
        inputs = [*agent(), harm(kubelet, "disk", "2+0x9 0.9+0x160", at="vda", culprit=culprit)]
        text = f"kubelet.service on n1 stalls 0.90 s a second on disk vda. {ending}"
        yield Case(f"the kubelet stalls on a disk: {ending}", inputs, on_node(page, text), 6)
    yield Case("the kubelet stalls a little", [*agent(), harm(kubelet, "disk", 0.2)], {page: []}, 9)
    for cause, labels, ending in (
        ("disk", {"at": "vda", "culprit": reader}, f"disk vda. Culprit: {reader}."),
        ("memory", {"at": "node"}, "a shortage of memory. No culprit can be named."),
        ("steal", {}, "the hypervisor. Nobody on the node is to blame."),
        ("irq", {}, "interrupts. Nobody on the node is to blame."),
    ):
        text = f"shop/web on n1 loses 0.80 s a second to {ending}"
        inputs = [*agent(), harm(web, cause, **labels), harm(pod("db"), cause, 0.3)]
        expected = on_node("Stalled", text, cause=cause) | {page: [], "MemoryRunningOut": []}
        yield Case(f"pods are stalled: {cause}", restarted(inputs, 8), expected, 10)
    seldom = [*agent(), harm(kubelet, "disk", turns(9, None, None, None)), harm(web, "cpu")]
    yield Case("stalled now and then, or starved of CPU", seldom, {"Stalled": [], page: []}, 30)


def outages():
    def outage(role, state, values=1):
        name = "kubelet.service" if role == "kubelet" else "containerd.service"
        return series("node_outage", values, role=role, consumer=name, state=state)

    looping = [
        outage("kubelet", "down", until(1, 1)),
        outage("kubelet", "restarting", since(1.5, 1)),
    ]
    text = "On n1: The kubelet (kubelet.service) is restarting."
    yield Case("a kubelet keeps exiting", [*agent(), *looping], on_node("KubeletDown", text), 3)
    both = on_node("KubeletDown", f"{text} The runtime (containerd.service) is down.")
    yield Case("both are down", [*agent(), *looping, outage("runtime", "down")], both, 3)
    upgrade = [
        outage("kubelet", "down", until(1, 1)),
        outage("kubelet", "restarted", since(1.5, 1)),
    ]
    yield Case("a kubelet is upgraded", [*agent(), *upgrade], {"KubeletDown": []}, 3)


def pods_over():
    for alert, kind, words in (
        ("PodsOverAllocatableMemory", "memory", "memory"),
        ("PodsOverAllocatableStorage", "storage", "ephemeral storage"),
    ):
        metric, whole = f"consumer_{kind}_overrun_bytes", f"slice_{kind}_overrun_bytes"
        over = [series(whole, 96 * MI, slice="kubepods"), series(metric, 16 * MI, **pod("web"))]
        hog = series(metric, 80 * MI, **pod("hog"))
        nobody = series(metric, 80 * MI, slice="kubepods", consumer="overcommitted requests")
        for name, inputs, ending in (
            ("a hog", [*over, hog], "Largest part: shop/hog."),
            ("a restart", restarted([*over, hog], 9), "Largest part: shop/hog."),
            ("an estimated hog", [*over, hog, estimated("hog")], "No pod can be named."),
            ("overcommitted requests", [*over, nobody], "No pod can be named."),
        ):
            text = f"Pods on n1 are 96MiB over Allocatable {words}. {ending}"
            yield Case(f"{kind} overrun with {name}", inputs, on_node(alert, text), 10)
        replicas = [series(metric, 40 * MI, workload="Deployment/api", **pod(n)) for n in "ab"]
        text = f"Pods on n1 are 96MiB over Allocatable {words}. Largest part: Deployment shop/api."
        larger = series(metric, 60 * MI, **pod("hog"))
        yield Case(
            f"{kind} overrun by replicas", [*over, larger, *replicas], on_node(alert, text), 10
        )
        grown = [series(whole, f"{MI}+0x19 {173 * MI}+0x9", slice="kubepods")]
        text = f"Pods on n1 are 173MiB over Allocatable {words}. No pod can be named."
        yield Case(f"{kind} overrun in the present", grown, on_node(alert, text), 10)
        freed = [series(whole, f"{5 * GI}+0x23 0+0x9", slice="kubepods")]
        text = "Pods on n1 keep going over Allocatable memory, though not at this moment."
        after = on_node(alert, f"{text} No pod can be named.") if kind == "memory" else {alert: []}
        yield Case(f"{kind} that was freed", freed, after, 12)
        brief = [series(whole, f"{GI}+0x4 0+0x160", slice="kubepods")]
        yield Case(f"a brief {kind} overrun", brief, {alert: []}, 11)


def starved(who, values, by=None):
    critical = str(who["slice"] == "kube").lower()
    culprit = {"by": by["consumer"], "culprit": called(by)} if by else {}
    return series("consumer_cpu_starved_ratio", values, critical=critical, **who, **culprit)


def cpu():
    kubelet, hog = daemon("kubelet.service", "kube"), pod("hog")
    calm = [*agent(), series("consumer_cpu_usage_seconds_total", rising(0.05), **kubelet)]

    def said(ending, stalled=False):
        text = "kubelet.service on n1 waits for a CPU {} it runs. " + ending.replace("{", "{{")
        share = "It was starved for 100% of the last 5 minutes."
        who = {"consumer": "kubelet.service"}
        ticket = on_node("KubeletStarved", text.format("longer than"), share, **who)
        page = on_node("KubeletStalled", text.format("over ten times as long as"), **who)
        return ticket | (page if stalled else {"KubeletStalled": []})

    by_hog, nobody = "It is starved by shop/hog.", "No culprit can be named."
    badly = [*calm, starved(kubelet, 2, hog)]
    yield Case("mildly starved", [*calm, starved(kubelet, 0.2, hog)], said(by_hog), 11)
    yield Case("badly starved", badly, said(by_hog, True), 11)
    yield Case("starved through a restart", restarted(badly, 9), said(by_hog, True), 11)
    yield Case("starved by nobody known", [*calm, starved(kubelet, 2)], said(nobody, True), 11)
    busy = [*agent(), series("consumer_cpu_usage_seconds_total", rising(0.5), **kubelet)]
    yield Case("starved, but running", [*busy, starved(kubelet, 2, hog)], said(by_hog), 11)
    two = [
        starved(kubelet, turns(3, None), hog),
        starved(kubelet, turns(None, 2), daemon("session-*.scope")),
    ]
    both = said(f"{by_hog} Also by session-*.scope.", True)
    yield Case("a culprit that changes with every scrape", [*calm, *two], both, 11)
    rare = [starved(kubelet, turns(2, *[None] * 9), hog), starved(kubelet, turns(None, *[2] * 9))]
    yield Case("a culprit for a tenth of the wait", [*calm, *rare], said(nobody, True), 11)
    quiet = {"KubeletStarved": [], "KubeletStalled": [], "PodsStarved": []}
    seldom = [starved(who, turns(9, None, None, None), hog) for who in (kubelet, pod("web"))]
    yield Case("starved now and then", [*calm, *seldom], quiet, 30)
    borrowed = [
        series("slice_cpu_overrun_core_seconds_total", rising(3), slice="kubepods"),
        series("consumer_cpu_overrun_core_seconds_total", rising(3), **hog),
    ]
    yield Case("borrowed CPU", [*calm, *borrowed], quiet | {"DaemonsOverReservation": []}, 40)
    for by, ending in ((daemon(AWKWARD), f"It is starved by {AWKWARD}."), (None, nobody)):
        text = "2 pod(s) on n1 are starved of CPU within their request. Worst off: shop/web."
        yield Case(
            f"pods are starved, {'with' if by else 'without'} a culprit",
            [*calm, starved(pod("web"), 0.9, by), starved(pod("db"), 0.3, hog)],
            quiet | on_node("PodsStarved", f"{text} {ending}"),
            16,
        )


def pools():
    def over(node, mebibytes, **info):
        total, part = "slice_memory_overrun_byte_seconds_total", "consumer_memory_overrun_bytes"
        return [
            *agent(node, **info),
            series("node_memory_reserved_bytes", GI, node),
            series(total, rising(mebibytes * MI), node, slice="system"),
            series(part, (mebibytes - 1) * MI, node, **daemon(AWKWARD)),
            series(part, MI, node, **daemon("cron.service")),
        ]

    def fired(resource, where, part, furthest, **pool):
        text = f"Daemons are over their {resource} reservation on {where}. Largest part: {part}."
        return Fired(
            text,
            {"resource": resource} | pool,
            f"Furthest over is {furthest} on average in 15 minutes.",
        )

    alert = "DaemonsOverReservation"
    fleet = [
        *restarted(over("n1", 200, pool="web", instance_type="small"), 20),
        *over("n2", 300, pool="web", instance_type="large"),
        *over("n3", 50, pool="web"),
        *over("n4", 400, instance_type="large"),
        *over("n5", 500),
    ]
    expected = [
        fired("memory", "2 node(s) of pool web", AWKWARD, "n2, by 300MiB", pool="web"),
        fired("memory", "1 node(s) of pool large", AWKWARD, "n4, by 400MiB", pool="large"),
        fired("memory", "1 node(s) with no pool", AWKWARD, "n5, by 500MiB"),
    ]
    yield Case("one ticket for each pool", fleet, {alert: expected}, 36)
    yield Case("a little over the reservation", over("n1", 50), {alert: []}, 40)

    def tasks(reserved):
        return [
            series("slice_tasks_budget", reserved, slice="system"),
            series("slice_tasks_overrun", 400, slice="system"),
            *[series("node_overrun", 400, of="daemons", resource="pid")] * bool(reserved),
            series("consumer_tasks", 350, **daemon("containerd.service", "kube")),
        ]

    busy = [
        series("node_cpu_reserved_cores", 0),
        series("slice_cpu_overrun_core_seconds_total", rising(0.5), slice="system"),
        series("consumer_cpu_overrun_core_seconds_total", rising(0.5), **daemon("backup.service")),
    ]
    expected = [
        fired("cpu", "1 node(s) with no pool", "backup.service", "n1, by 0.50 cores"),
        fired("pid", "1 node(s) with no pool", "containerd.service", "n1, by 400 tasks"),
    ]
    yield Case("over in CPU and PIDs", [*agent(), *busy, *tasks(100)], {alert: expected}, 36)
    yield Case("no PIDs are reserved", [*agent(), *tasks(0)], {alert: []}, 36)

    def finding(id_, severity, values=1):
        return series("audit_finding", values, id=id_, severity=severity)

    worsening = [
        *agent(pool="web"),
        finding("daemon-limit-near", "warning", until(20, 1)),
        finding("daemon-limit-near", "critical", since(20, 1)),
    ]
    expected = Fired(
        "The audit finds daemon-limit-near on 1 node(s) of pool web.",
        {"pool": "web", "id": "daemon-limit-near"},
        "For the figures and the fix, run `allocwatch audit` on n1.",
    )
    yield Case("a finding persists", worsening, {"AuditFinding": [expected]}, 31)
    passing = [
        finding("cpu-not-capped", "info"),
        finding("reservation-exceeded", "warning"),
        finding("qos-weight-drift", "warning", until(10, 1)),
    ]
    yield Case("findings that need no ticket", [*agent(), *passing], {"AuditFinding": []}, 31)


def exhaustion():
    def disk(used, headroom=None, held=0):
        return [
            series("node_filesystem_size_bytes", 100 * GI),
            series("node_filesystem_used_bytes", used * GI),
            series("consumer_storage_used_bytes", held * GI, **pod("dump")),
            *([series("node_filesystem_headroom_bytes", headroom * GI)] if headroom else []),
        ]

    alert, nobody = "FilesystemRunningOut", "No pod can be named."
    for name, inputs, ending in (
        ("a pod", disk(80, 1, 40), "1% left. shop/dump holds 50% of what is used."),
        ("an estimated pod", [*disk(80, 1, 40), estimated("dump")], f"1% left. {nobody}"),
        ("images", restarted(disk(80, 1, 2), 9), f"1% left. {nobody}"),
        (
            "inodes",
            [*disk(50, 30), series("node_eviction_left_ratio", 0.01, signal="nodefs.inodesFree")],
            f"1% of its inodes left. {nobody}",
        ),
        ("no threshold", disk(95), f"5% left. {nobody}"),
    ):
        text = f"The kubelet's filesystem on n1 has {ending}"
        yield Case(f"a disk fills: {name}", inputs, on_node(alert, text), 10)
    yield Case("a disk where image collection keeps it", disk(85, 5), {alert: []}, 20)
    yield Case("a disk with a low threshold", disk(93, 5), {alert: []}, 20)

    def tasks(capacity, who="threads"):
        return [
            series("node_tasks", 1000),
            series("node_tasks_capacity", capacity),
            series("slice_tasks", 600, slice="kubepods"),
            series("slice_tasks", 300, slice="system"),
            series("consumer_tasks", 500, **pod(who)),
            series("consumer_tasks", 90, **daemon("cron.service")),
        ]

    alert, nobody = "PIDsRunningOut", "No consumer can be named."
    holder = "shop/threads holds 50% of the node's tasks."
    full = "n1 uses 100% of its PIDs."
    yield Case("no PIDs left", restarted(tasks(1000), 4), on_node(alert, f"{full} {holder}"), 5)
    unsure = [*tasks(1000), estimated("threads")]
    yield Case("no PIDs left, and an estimate", unsure, on_node(alert, f"{full} {nobody}"), 5)
    for metric, slice_, value, ending in (
        ("slice_tasks_budget", "kubepods", 500, f"120% of its PIDs. {holder}"),
        ("slice_tasks_limit", "system", 300, f"100% of its PIDs. {nobody}"),
    ):
        expected = on_node(alert, f"The {slice_} slice on n1 uses {ending}", slice=slice_)
        inputs = [*tasks(10**6), series(metric, value, slice=slice_)]
        yield Case(f"{slice_} runs out of PIDs", inputs, expected, 5)
    roomy = [*tasks(10**6), series("slice_tasks_budget", 0, slice="system")]
    yield Case("PIDs to spare", roomy, {alert: []}, 10)


def agents():
    text = "The allocwatch agent on n1 cannot be scraped, or has stopped measuring."
    down = on_node("AgentDown", text, instance="n1") | {"NoAgents": []}
    crashing = [series("up", until(6, 0)), series("up", since(6, 0), pod="new")]
    yield Case("an agent never starts, in two pods", crashing, down, 10)
    died = [series("up", "1 0+0x160"), series("info", until(0, 1))]
    yield Case("an agent stays down after its series expire", died, down, 65)
    clock = "last_sample_timestamp_seconds"
    yield Case("an agent stalls", [*agent(), series(clock, KILLED_AT)], down, 12)
    healthy = [
        *agent(),
        series(clock, rising(1)),
        series("unmeasured", id="storage"),
        series("losses_total", 0, cause="kill_event"),
        series("losses_total", "0 7+0x160", cause="delay_insert"),
        series("problem", until(5, 1), id="api-pods"),
        series("up", 0, node="other", job="other"),
    ]
    quiet = {name: [] for name in ("AgentDown", "NoAgents", "AgentDegraded", "AgentLosingData")}
    yield Case("a healthy agent, with passing faults", healthy, quiet, 17)
    missing = Fired("Prometheus has no target in the job allocwatch.", {"job": "allocwatch"})
    yield Case("another job name", [series("up", job="aw")], {"NoAgents": [missing]}, 15)

    for metric, id_ in (("problem", "api-pods"), ("unmeasured", "bpf"), ("unmeasured", "budgets")):
        expected = Fired(
            f"allocwatch is degraded on 1 node(s): {id_}.",
            {"id": id_},
            "Some alerts cannot fire there, or cannot name a culprit. "
            "The agent's log on n1 says why.",
        )
        inputs = restarted([series(metric, id=id_)], 14)
        yield Case(f"degraded: {id_}", inputs, {"AgentDegraded": [expected]}, 15)
    for name, cause, values, minute in (
        ("steady losses", "delay_insert", rising(1), 16),
        ("one lost kill", "kill_event", "0+0x125 1+0x60", 79),
        ("a kill lost before the first scrape", "kill_event", 1, 16),
    ):
        text = f"The allocwatch agent on n1 is losing data: {cause}."
        inputs = [series("losses_total", values, cause=cause)]
        yield Case(name, inputs, on_node("AgentLosingData", text, cause=cause), minute)
    old = [series("losses_total", 1, cause="kill_event")]
    yield Case("a kill lost long ago", old, {"AgentLosingData": []}, 65)


def endings():
    def ended(how, grower=""):
        return [
            series("previous_end_timestamp_seconds", KILLED_AT, how=how, grower=grower),
            series("last_sample_timestamp_seconds", f"{KILLED_AT}+30x{SCRAPES}"),
        ]

    text = "n1 rebooted without stopping its agent. Grew most just before: shop/import."
    labels = {"how": "reset", "grower": "shop/import"}
    yield Case("a reset", ended(**labels), on_node("UncleanEnd", text, **labels), 59)
    text = "The allocwatch agent on n1 was killed or crashed."
    yield Case("a killed agent", ended("killed"), on_node("UncleanEnd", text, how="killed"), 1)
    yield Case("a reset an hour ago", ended(**labels), {"UncleanEnd": []}, 61)
    for how in ("stopped", "reboot"):
        yield Case(f"an orderly end: {how}", ended(how), {"UncleanEnd": []}, 1)


GROUPS = (
    kills,
    memory_running_out,
    one_leak,
    silence,
    stalls,
    outages,
    pods_over,
    cpu,
    pools,
    exhaustion,
    agents,
    endings,
)
CASES = [case for group in GROUPS for case in group()]
