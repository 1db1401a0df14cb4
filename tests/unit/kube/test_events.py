import re
import threading

import pytest

from allocwatch.agent import events
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.felt import Change
from allocwatch.model.report import Culprit, Harm
from allocwatch.model.samples.incident import Incident, MemorySuspect, Process
from tests.unit.kube.support import api_pod, uid

HASH = "5ead2c17090089396e24e5d8df8bac98"


def in_pod(pod_uid, name, pid=7, namespace="shop", comm="java"):
    where = {"slice": "kubepods", "kind": "pod", "namespace": namespace}
    return Process(pid=pid, comm=comm, name=name, uid=pod_uid, **where)


def oom(*victims, kind="oom", **more):
    return Incident(kind=kind, time=1798190000.0, victims=victims, **more)


def written(cluster, until, incidents, count, name_all=False):
    found = cluster.start()
    until(lambda: found.specs() is not None)
    writer = events.EventWriter(found, name_all)
    for each in incidents:
        if isinstance(each, Incident):
            writer.publish(each)
        else:
            writer.publish_harm(each, None, 1798190000.0)
    until(lambda: len(cluster.api.events) >= count)
    writer.close()
    return cluster.api.events


def test_a_group_kill_is_one_event_on_the_mirror_of_a_static_pod(cluster, until):
    pod = api_pod(1, "cache", "shop")
    pod["metadata"]["annotations"] = {"kubernetes.io/config.mirror": HASH}
    cluster.api.objects["pods"] = [pod]
    victims = in_pod(HASH, "cache", 7), in_pod(HASH, "cache", 8)
    incident = oom(*victims, scope="kubepods", trigger=in_pod(uid(2), "import", 9))
    [(path, event)] = written(cluster, until, [incident], 1)
    assert path == "/api/v1/namespaces/shop/events"
    assert event["involvedObject"]["uid"] == uid(1)
    assert event["lastTimestamp"] == "2026-12-25T09:13:20Z"
    for words in ("pid 7", "pid 8", "shop/cache", "kubepods", "shop/import"):
        assert words in event["message"]


def test_the_suspect_gets_an_event_of_its_own(cluster, until):
    cluster.api.objects["pods"] = [api_pod(1, "cache", "shop"), api_pod(2, "import", "shop")]
    suspect = MemorySuspect(reason="grew", bytes=2**30, **in_pod(uid(2), "import").who.identity())
    incident = oom(in_pod(uid(1), "cache"), scope="kubepods", suspect=suspect)
    found = [event for _, event in written(cluster, until, [incident], 2)]
    told = [(event["involvedObject"]["name"], event["reason"]) for event in found]
    assert told == [("cache", "OOMKilled"), ("import", "OOMSuspect")]
    assert all("Suspect: shop/import, which grew by 1.00Gi." in event["message"] for event in found)


CACHE = in_pod(uid(1), "cache", 7001, comm="redis")
RENDER = in_pod(uid(2), "render", 7002, "batch", "ffmpeg")
BACKUP = Process(pid=7003, comm="restic", slice="system", kind="daemon", name="backup.service")
#: All that would give each away.
SECRETS = {"shop": "shop|cache|redis|7001", "batch": "batch|render|ffmpeg|7002"}


def by_place(cluster, until, told, count, **options):
    cluster.api.objects["pods"] = [api_pod(1, "cache", "shop"), api_pod(2, "render", "batch")]
    found = {}
    for _, event in written(cluster, until, told, count, **options):
        place = event["involvedObject"].get("namespace", "Node")
        found.setdefault(place, []).append((event["reason"], event["message"]))
    return found


def kill_by(process):
    suspect = MemorySuspect(reason="grew", bytes=2**30, **process.who.identity())
    return oom(CACHE, scope="kubepods", trigger=process, suspect=suspect)


def test_a_namespace_reads_only_its_own_names_of_a_kill_and_the_node_all(cluster, until):
    found = by_place(cluster, until, [kill_by(RENDER)], 3)
    [(_, victims)], [(reason, suspects)], [(_, whole)] = map(found.get, ("shop", "batch", "Node"))
    assert not re.search(SECRETS["batch"], victims)
    assert not re.search(SECRETS["shop"], suspects)
    assert "killed redis (pid 7001) in shop/cache. Suspect: a pod of another namespace," in victims
    assert (reason, "Suspect: batch/render" in suspects) == ("OOMSuspect", True)
    assert all(word in whole for each in SECRETS.values() for word in each.split("|"))


def test_a_namespace_reads_no_daemons_name(cluster, until):
    [(_, message)] = by_place(cluster, until, [kill_by(BACKUP)], 3)["shop"]
    assert "Suspect: a daemon," in message
    assert not re.search("backup|restic|7003", message)


def test_names_can_be_given_to_all(cluster, until):
    found = by_place(cluster, until, [kill_by(RENDER)], 2, name_all=True)
    assert (found.keys(), "batch/render" in found["shop"][0][1]) == ({"shop", "batch"}, True)


def harms(estimated=False):
    blamed = Culprit(share=1, estimated=estimated, **RENDER.who.identity())
    change = Change(target=RENDER.who, field="limits.cpu", value=0.5)
    fields = {"cause": "cpu", "stalled": 0.8, "factor": 9, "since": 1798189970.0}
    return [
        Harm(victim=each.who, culprit=blamed, changes=(change,), **fields)
        for each in (CACHE, BACKUP)
    ]


def test_a_culprit_reads_its_factor_and_change_but_not_its_victims_names(cluster, until):
    found = by_place(cluster, until, [harms()], 2)
    [(reason, message)], [(_, whole)] = found["batch"], found["Node"]
    assert reason == "CPUStarvation"
    assert message.startswith("a pod of another namespace runs 9.0 times slower")
    assert "give batch/render a CPU limit of 500m" in message
    assert not re.search(SECRETS["shop"] + "|backup", message)
    assert whole.startswith("shop/cache runs 9.0 times slower")


def test_with_an_estimated_culprit_the_event_goes_on_the_victim_and_none_names_it(cluster, until):
    found = by_place(cluster, until, [harms(estimated=True)], 2)
    assert [reason for reason, _ in found["shop"] + found["Node"]] == ["Stalled"] * 2
    assert not re.search(SECRETS["batch"], str(found))


def test_a_daemons_kill_goes_on_the_node_and_an_eviction_nowhere(cluster, until):
    daemon = Process(comm="ha\x1b[2J", slice="system", kind="daemon", name="haproxy.service")
    incidents = [oom(in_pod(uid(1), "web"), kind="eviction"), oom(daemon, kind="userspace-oom")]
    [(_, event)] = written(cluster, until, incidents, 1)
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("Node", "node1")
    assert event["reason"] == "UserspaceOOMKilled"
    assert event["message"].isprintable()


def test_a_storm_is_limited_for_each_pod_and_for_the_node(cluster, until, monkeypatch):
    monkeypatch.setattr(events, "BURST", 3)
    monkeypatch.setattr(events, "REFILL_SECONDS", 1e9)
    storm = [oom(in_pod(uid(n), f"pod{n}")) for n in range(10) for _ in range(5)]
    messages = [event["message"] for _, event in written(cluster, until, storm, 3)]
    assert [re.search(r"pod\d", message)[0] for message in messages] == ["pod0", "pod1", "pod2"]


@pytest.mark.parametrize("pauses", [(0.01,) * 1000, (2.0,)], ids=["many", "last"])
def test_an_event_is_tried_again_after_each_pause(cluster, until, monkeypatch, pauses):
    monkeypatch.setattr(events, "RETRY_SECONDS", pauses)
    cluster.api.failures["/api/v1/namespaces/default/events"] = (503,)
    found = cluster.start()
    writer = events.EventWriter(found)
    writer.on_node("Stalled", "It starves.", 1798190000.0)
    until(lambda: "api-events" in found.problems())
    cluster.api.failures.clear()
    until(lambda: "api-events" not in found.problems())
    writer.close()
    assert [event["message"] for _, event in cluster.api.events] == ["It starves."]


def test_without_the_api_nothing_is_started(folder):
    writer = events.EventWriter(Discovery(NodeOptions(root=folder.root)))
    before = set(threading.enumerate())
    writer.publish(oom(in_pod(uid(1), "web")))
    assert set(threading.enumerate()) <= before
    writer.close()
