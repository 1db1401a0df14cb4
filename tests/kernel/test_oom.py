"""Real OOMs, against the kernel's log. Each is watched with the kprobe and without it."""

import re
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from allocwatch.kernel import loader
from allocwatch.model.timeline import Timeline
from tests.kernel import rig

pytestmark = pytest.mark.vm_only
MI = 2**20
V2 = rig.HIERARCHIES.memory.v2


class Watchers:
    def __init__(self, **collectors):
        self.collectors = collectors
        self.begin()

    def begin(self):
        subprocess.run(["dmesg", "--clear"], check=True)
        self.timelines = {name: Timeline() for name in self.collectors}
        self.incidents = {name: [] for name in self.collectors}
        self.sample()

    def sample(self):
        for name, collector in self.collectors.items():
            self.last = collector.sample()
            report = self.timelines[name].push(self.last)
            self.incidents[name] += report.incidents if report else ()

    def results(self):
        """Each BPF watcher's incidents, once they are seen to match the kernel's log."""
        time.sleep(0.6)
        self.sample()
        log = subprocess.run(["dmesg"], capture_output=True, text=True, check=True).stdout
        logged = []
        for text in log.split("oom-kill:")[1:]:
            limit = re.search(r"oom_memcg=([^,]*)", text.splitlines()[0])
            killed = {int(pid) for pid in re.findall(r"Killed process (\d+)", text)}
            logged.append((limit[1] if limit else "/", killed))
        assert logged
        for name in ("kprobe", "kmsg"):
            incidents = self.incidents[name]
            assert [(i.cgroup, {v.pid for v in i.victims}) for i in incidents] == logged, name
            assert all(len(i.victims) == len({v.pid for v in i.victims}) for i in incidents)
        return self.incidents["kprobe"], self.incidents["kmsg"]


@pytest.fixture(scope="module")
def loaded():
    with ExitStack() as stack:
        with_kprobe = stack.enter_context(rig.watching(None))
        with mock.patch.object(loader, "load", partial(loader.load, kprobe=False)):
            without = stack.enter_context(rig.watching(None))
        fallback = stack.enter_context(rig.watching(None, "cgroupfs"))
        yield Watchers(cgroupfs=fallback, kmsg=without, kprobe=with_kprobe)


@pytest.fixture
def watchers(loaded):
    loaded.begin()
    return loaded


@pytest.fixture
def node():
    with rig.scratch(("cpuacct", "cpu", "memory")) as scratch:
        yield scratch


def limit(node, path, mebibytes):
    node.create(path)
    name = "memory.max" if V2 else "memory.limit_in_bytes"
    node.file("memory", path, name).write_text(str(mebibytes * MI))


def owners(processes):
    return [process.who.key for process in processes]


@pytest.mark.parametrize("scope", ["container", "pod", "qos", "daemon", "slice"])
def test_an_oom_names_its_limit(node, watchers, scope):
    pod, key = rig.new_pod()
    path = rig.container_in(pod)
    if scope in ("daemon", "slice"):
        path, key = "/system.slice/leaky.service", "daemon/leaky.service"
    limited = {"pod": pod, "qos": "/kubepods/burstable", "slice": "/system.slice"}.get(scope, path)
    limit(node, limited, 32)
    leaker = node.spawn(path, rig.load("leak", 8, 0))
    assert leaker.wait() == -9
    for (incident,) in watchers.results():
        assert (incident.kind, incident.scope) == ("oom", scope)
        assert [victim.pid for victim in incident.victims] == [leaker.pid] == [incident.trigger.pid]
        assert owners(incident.victims) == [key]
    (approximate,) = watchers.incidents["cgroupfs"]
    assert (approximate.approximate, approximate.scope) == (True, None)
    assert owners(approximate.victims) == [key]


def test_at_the_kubepods_limit_the_victim_is_not_the_cause(node, watchers):
    (cache, cache_key), (importer, importer_key) = rig.new_pod(), rig.new_pod()
    limit(node, "/kubepods", 200)
    victim = rig.until_stopped(node.spawn(rig.container_in(cache), rig.load("hold", 120, 1000)))
    watchers.sample()
    # Exempt, since the kernel can kill again before the first victim's pages are free.
    rig.until_stopped(node.spawn(rig.container_in(importer), rig.load("hold", 120, -1000)))
    assert victim.wait() == -9
    for (incident,) in watchers.results():
        assert incident.scope == "kubepods"
        assert owners(incident.victims) == [cache_key]
        assert owners([incident.trigger]) == [importer_key]
        assert [suspect.key for suspect in incident.context.above_request] == [cache_key]
        assert incident.context.above_request[0].bytes == pytest.approx(120 * MI, rel=0.1)


def test_a_node_wide_oom(node, watchers):
    pod, key = rig.new_pod("besteffort")
    hog = node.spawn(rig.container_in(pod), rig.load("leak", 64, 0, 1000))
    assert hog.wait() == -9
    for (incident,) in watchers.results():
        assert (incident.scope, owners(incident.victims)) == ("node", [key])


def test_a_group_kill_is_one_incident_and_a_lone_kill_spares_the_container(node, watchers):
    """Cgroup v1 has no group kill, so there the child dies alone."""
    pod, key = rig.new_pod()
    path = rig.container_in(pod)
    limit(node, path, 48)
    for whole in ("1", "0") if V2 else ("0",):
        if V2:
            node.file("memory", path, "memory.oom.group").write_text(whole)
        watchers.begin()
        others = [node.spawn(path, ["sleep", "600"]) for _ in range(2)]
        child = node.spawn(path, rig.load("leak", 8, 0))
        child.wait()
        dead = [child, *others] if whole == "1" else [child]
        for (incident,) in watchers.results():
            assert {victim.pid for victim in incident.victims} == {process.pid for process in dead}
            assert set(owners(incident.victims)) == {key}
            assert {victim.container for victim in incident.victims} == {path[-64:][:12]}
        assert [process.poll() for process in others] == [-9 if whole == "1" else None] * 2


def test_200_kills_in_quick_succession_are_each_counted(node, watchers):
    def kernel_kills():
        return int(re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())[1])

    path = rig.container_in(rig.new_pod()[0])
    limit(node, path, 2)
    before = kernel_kills()
    folder = str(node.file("memory", path, ""))
    subprocess.run(rig.load("overfill", 200, 8), input=folder, text=True, check=True)
    time.sleep(0.6)
    watchers.sample()
    assert kernel_kills() - before == 200
    assert watchers.last.losses["kill_event"] == 0
    assert [i.scope for i in watchers.incidents["kprobe"]] == ["container"] * 200
    # The kernel logs only ten of them in five seconds. The rest have no scope, not a wrong one.
    assert len(watchers.incidents["kmsg"]) == 200
    assert {i.scope for i in watchers.incidents["kmsg"]} <= {"container", None}
