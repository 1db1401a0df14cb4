"""Leaving out the consumers of a calm interval changes nothing in a summary."""

import random

import pytest
from msgspec.structs import replace

from allocwatch.model.samples.incident import Incident, Process
from allocwatch.model.samples.sample import Blocked, CpuTimes, Disk, DiskLoad, Machine
from allocwatch.model.summary import summarizer
from allocwatch.model.summary.summarizer import Summarizer
from allocwatch.model.timeline import Timeline
from tests.unit.model.test_thinning import RECORDINGS, thin
from tests.unit.samples import GI, MI, daemon, pod, samples

TROUBLES = ("cpu", "over", "memory", "disk", "steal", "throttled", "own", "oom", "daemon")


def summary(some, starved_after):
    made = Summarizer(starved_after)
    for sample in some:
        made.push(sample)
    return made.finish(), {key: (s.points(), s.makeup()) for key, s in made.series.items()}


def check(some, monkeypatch, starved_after=0.1):
    brief = summary(some, starved_after)
    with monkeypatch.context() as patch:
        patch.setattr(summarizer, "Timeline", lambda starved_after, brief: Timeline(starved_after))
        assert brief == summary(some, starved_after)
    return brief[0]


def scene(seed):
    """Calm, with each trouble for one to four intervals, from well under its threshold to above."""
    rng, plan = random.Random(seed), []
    for trouble in rng.sample(TROUBLES, len(TROUBLES)):
        plan += [(None, 0)] * rng.randint(1, 5)
        plan += [(trouble, rng.choice([0.05, 0.1, 0.11, 0.6]))] * rng.randint(1, 4)

    def usages(number, trouble, size):
        us = round(size * 5e6)
        blocked = {
            "memory": {"reclaim_us": us},
            "disk": {"io_us": us},
            "own": {"own_reclaim_us": us},
        }
        web = pod(
            "shop/web",
            0.5 if trouble == "steal" else 0.05,
            GI // 2,
            (1, GI),
            behind={"pod/uid-batch": size} if trouble == "cpu" else {},
            blocked=Blocked(**blocked.get(trouble, {})),
        )
        return [
            pod("shop/batch", 3.8 if trouble == "over" else 2, GI + number * 60 * MI),
            replace(web, throttled_us=us // 5 * (trouble == "throttled")),
            daemon("backup.service", 0.9 if trouble == "daemon" else 0.01),
        ]

    made, steal = samples(*(usages(n, *each) for n, each in enumerate(plan)), seconds=5), 0
    victim = Process(slice="kubepods", kind="pod", name="web", uid="uid-web")
    for number, (trouble, size) in enumerate([(None, 0), *plan]):
        steal += round(size * 1e7) * (trouble == "steal")
        loads = {"pod/uid-batch": DiskLoad(1000), "pod/uid-web": DiskLoad(5)}
        disk = Disk(busy_us=5 * 10**6, queued_us=5 * 10**7, completed=DiskLoad(1005), loads=loads)
        oom = Incident(kind="oom", time=made[number].time - 1, scope="node", victims=(victim,))
        made[number] = replace(
            made[number],
            machine=Machine(
                memory_total=8 * GI,
                memory_available=100 * MI,
                cpu_times=CpuTimes(number * 10**7, 0, steal * 3),
                disks={"vda": disk} if trouble == "disk" else {},
            ),
            incidents=(oom,) * (trouble == "oom"),
        )
    return made


@pytest.mark.parametrize("name", RECORDINGS)
def test_recordings(name, monkeypatch):
    whole = RECORDINGS[name]()
    check(whole, monkeypatch)
    check(whole, monkeypatch, starved_after=0.01)
    check(thin(whole), monkeypatch)


def test_every_cause_at_the_edge_of_its_threshold(monkeypatch):
    found = [check(scene(seed), monkeypatch) for seed in range(20)]
    causes = {harm.cause for each in found for harm in each.harms}
    assert causes == {"cpu", "memory", "disk", "steal"}
    assert any(incident.suspect for each in found for incident in each.incidents)
    assert any(each.own_limits for each in found)


def test_a_busy_node_that_nothing_hurts_is_calm():
    reports = list(Timeline(brief=0.1).reports(RECORDINGS["busy"]()))
    assert all(len(report.consumers) < 30 for report in reports)
