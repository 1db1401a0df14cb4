import threading
import time

import pytest

from allocwatch.collector.sampling import Collector
from allocwatch.kernel.tables import Tables
from allocwatch.kube.discovery import Discovery
from allocwatch.model.budgets.node import Space, Storage, Volume
from tests.unit.kube.support import Folder, LiveOptions, uid

POD = f"pod/{uid(1)}"


@pytest.fixture
def folder(tmp_path):
    node = Folder(tmp_path)
    node.cgroup("/kubepods", tasks=90)
    node.cgroup(f"/kubepods/pod{uid(1)}", tasks=90)
    node.process(20, ["app"], f"/kubepods/pod{uid(1)}")
    return node


def watching(folder):
    options = LiveOptions(root=folder.root, api=False)
    return Collector(options, Discovery(options), source="cgroupfs")


def tables(collector):
    return [(t.resource, t.at, t.used, t.limit, t.holders) for t in collector.sample().tables]


@pytest.mark.parametrize(
    ("file", "text", "found"),
    [
        (f"sys/fs/cgroup/kubepods/pod{uid(1)}/pids.max", "1000", []),
        (f"sys/fs/cgroup/kubepods/pod{uid(1)}/pids.max", "100", [(uid(1), 90, 100, {POD: 90})]),
        ("sys/fs/cgroup/kubepods/pids.max", "100", [("kubepods", 90, 100, {POD: 90})]),
        (
            "proc/loadavg",
            "0 0 0 1/30000 5",
            [(None, 30000, 32768, {"kernel/kernel": 29910, POD: 90})],
        ),
    ],
)
def test_each_limit_on_tasks(folder, file, text, found):
    folder.write(file, text)
    with watching(folder) as collector:
        assert tables(collector) == [("pids", *each) for each in found]


@pytest.mark.parametrize(("limit", "found"), [(100, (90, 100)), (62, (60, 62))])
def test_a_pod_has_one_shortage_of_its_own_and_its_containers_limits(folder, limit, found):
    pod = f"/kubepods/pod{uid(1)}"
    folder.write(f"sys/fs/cgroup{pod}/pids.max", "100")
    folder.cgroup(f"{pod}/{'a' * 64}", tasks=60, pid_limit=limit)
    folder.cgroup(f"{pod}/{'b' * 64}", tasks=30, pid_limit=limit)
    with watching(folder) as collector:
        assert tables(collector) == [("pids", uid(1), *found, {POD: found[0]})]


@pytest.mark.parametrize("cgroup", ["kubepods", f"kubepods/pod{uid(1)}"])
@pytest.mark.parametrize("raised", ["1000", "max"])
def test_a_limit_of_pids_that_is_raised_ends_the_shortage_at_once(folder, cgroup, raised):
    folder.write(file := f"sys/fs/cgroup/{cgroup}/pids.max", "100")
    with watching(folder) as collector:
        assert len(tables(collector)) == 1
        folder.write(file, raised)
        assert tables(collector) == []


def test_the_limit_of_a_new_pod_counts_from_its_first_sample(folder):
    with watching(folder) as collector:
        assert tables(collector) == []
        folder.cgroup(f"/kubepods/pod{uid(2)}", tasks=19, pid_limit=20)
        assert tables(collector) == [("pids", uid(2), 19, 20, {f"pod/{uid(2)}": 19})]


def test_the_volume_of_a_pod_that_has_gone_is_no_shortage(folder, monkeypatch):
    volumes = tuple(Volume(uid(n), f"shop/data-{n}", Space(100, 95, 5)) for n in (1, 2))
    monkeypatch.setattr(Discovery, "storage", lambda _: Storage(volumes=volumes))
    with watching(folder) as collector:
        assert tables(collector) == [("volume-space", "shop/data-1", 95, 100, {POD: 95})]


def test_a_search_for_holders_that_takes_long_delays_no_sample(folder, monkeypatch):
    folder.write("proc/sys/fs/file-nr", "950\t0\t1000\n")
    folder.write("proc/sys/fs/file-max", "1000\n")
    go_on = threading.Event()
    monkeypatch.setattr(Tables, "descriptors", lambda *_: go_on.wait(30) and 900)
    with watching(folder) as collector:
        assert tables(collector) == tables(collector) == [("open-files", None, 950, 1000, {})]
        go_on.set()
        deadline = time.monotonic() + 30
        while not (holders := tables(collector)[0][-1]) and time.monotonic() < deadline:
            time.sleep(0.01)
    assert holders == {POD: 900}
