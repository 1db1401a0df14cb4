"""Each look is 5 s after the one before."""

from unittest import mock

import pytest

from allocwatch.collector.hangs import Hangs
from allocwatch.kernel.probes import Sleeper
from allocwatch.model.samples.sample import Blocked, Disk, DiskLoad

MOUNTS = "7 1 0:50 / /my\\040data rw shared:1 - nfs4 server:/export rw\n"
BUSY = {"sda": Disk(busy_us=5_000_000, queued_us=50_000_000, completed=DiskLoad(500))}
DEAD = {"sda": Disk(busy_us=5_000_000, queued_us=0, completed=DiskLoad(0))}


def asleep(seconds, **fields):
    usual = Sleeper(1, 10, int(seconds * 1e9), 42, 7, False, False, True, False, "ext4", "app")
    return usual._replace(**fields)


@pytest.fixture
def follow(tmp_path):
    (tmp_path / "42").mkdir()
    (tmp_path / "42/mountinfo").write_text(MOUNTS)

    def run(looks, disks=None, blocked=None, function="f"):
        hangs = Hangs(mock.Mock(directory=tmp_path, sleeps_in=lambda _: function))
        found = []
        for number, sleeper in enumerate(looks):
            stalls = blocked if blocked and number == len(looks) - 1 else {}
            sleepers = [("pod/a", sleeper)] if sleeper else []
            by_key = hangs.read(sleepers, 100 + 5 * number, disks or {}, stalls)
            found.append(next(iter(by_key.get("pod/a", ())), None))
        return found

    return run


def test_a_sleep_is_counted_once_and_to_its_end(follow):
    blocked = {"pod/a": Blocked(other_us=14_000_000, io_us=5)}
    found = follow([None, *(asleep(s, frozen=True) for s in (1, 6, 11)), None], blocked=blocked)
    assert [each and (each.threads, each.seconds, each.lost_us) for each in found] == [
        *(None, None),
        *((1, 6, 6_000_000), (1, 11, 5_000_000), (0, 14, 3_000_000)),
    ]
    assert (found[2].on, found[2].at, found[2].source) == ("frozen", "/my data", "server:/export")
    assert blocked == {"pod/a": Blocked(io_us=5)}


def test_a_hang_that_is_older_than_the_agent_has_its_age_and_loses_only_what_was_seen(follow):
    first, second = follow([asleep(600), asleep(605)])
    assert (first.seconds, first.lost_us, second.lost_us) == (600, 0, 5_000_000)


def test_a_busy_thread_that_is_caught_asleep_every_time_is_not_stuck(follow):
    looks = [asleep(0.01, switches=1000 * n, filesystem="nfs4") for n in range(6)]
    assert follow(looks) == [None] * 6


def test_a_client_that_wakes_to_try_its_server_again_is_stuck_all_the_while(follow):
    *_, last = follow([None, *(asleep(1, switches=3 * n, filesystem="nfs4") for n in range(4))])
    assert (last.on, last.seconds) == ("network", 16)


def test_a_busy_disk_explains_a_wait_for_two_minutes_and_a_dead_one_does_not(follow):
    looks = [None, *(asleep(3 + 5 * n, io=True) for n in range(25))]
    assert [each.seconds for each in follow(looks, BUSY) if each] == [123]
    assert next((each.on, each.seconds) for each in follow(looks, DEAD) if each) == ("disk", 13)


@pytest.mark.parametrize(
    "fields", [{"frozen": True}, {"filesystem": "fuse"}, {"filesystem": "nfs"}]
)
def test_a_busy_disk_does_not_explain_a_mount_that_hangs(follow, fields):
    assert follow([None, asleep(3, io=True, **fields)], BUSY)[1].seconds == 3


def test_a_parent_that_waits_for_its_vfork_child_is_not_stuck(follow):
    assert follow([asleep(60), asleep(65)], function="kernel_clone") == [None, None]
