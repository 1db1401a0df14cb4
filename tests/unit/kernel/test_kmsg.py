from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocwatch.kernel.kmsg import OomLine, parse, parse_fault
from allocwatch.model.samples.cgroup_role import classify

LOG = (Path(__file__).parents[2] / "fixtures/oom-kmsg.txt").read_bytes()
HEAD = b"oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),cpuset=/,mems_allowed=0-1,3,"


def test_scenario_6_has_two_lines():
    found = filter(None, (parse(line.partition(b"] ")[2]) for line in LOG.splitlines()))
    assert [(x.pid, classify(x.limit).scope) for x in found] == [(946, "pod"), (1070, "kubepods")]


def test_a_node_wide_oom_with_an_escaped_unit_and_a_task_name_that_lies():
    line = HEAD + rb"global_oom,task_memcg=/a\x5cx2db.slice,task=x,pid=1,uid=0,pid=77,uid=0"
    assert parse(line + b"\n") == OomLine(77, r"/a\x2db.slice", None)


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=12) | st.sampled_from([b"\\", b"\\x", b"\\u1234", b"\\N{"]))
def test_any_cgroup_name_gives_the_pid_or_nothing(name):
    line = parse(HEAD + b"oom_memcg=/" + name + b",task_memcg=/" + name + b",task=x,pid=7,uid=0")
    assert line.pid == 7 if b"\n" not in name else line is None


@pytest.mark.parametrize(
    ("head", "nodes"),
    [
        (b"CONSTRAINT_CPUSET,nodemask=(null),cpuset=a,mems_allowed=1,3", "1,3"),
        (b"CONSTRAINT_MEMORY_POLICY,nodemask=2,cpuset=/,mems_allowed=0-3", "2"),
        (b"CONSTRAINT_NONE,nodemask=(null),cpuset=/,mems_allowed=0-3", None),
        (b"CONSTRAINT_NONE,nodemask=(null)", None),
    ],
)
def test_the_memory_nodes_to_which_an_oom_was_confined(head, nodes):
    line = b"oom-kill:constraint=" + head + b",global_oom,task_memcg=/a,task=x,pid=7,uid=0"
    assert parse(line) == OomLine(7, "/a", None, nodes)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("I/O error, dev nvme1n1, sector 8 op 0x1:(WRITE) flags 0x0", ("io-error", "nvme1n1")),
        ("blk_update_request: critical medium error, dev sda, sector 8", ("io-error", "sda")),
        ("Buffer I/O error on device dm-0, logical block 8", ("io-error", "dm-0")),
        ("EXT4-fs (dm-0): Remounting filesystem read-only", ("read-only", "dm-0")),
        ("XFS (sdb): Filesystem has been shut down due to log error (0x2).", ("read-only", "sdb")),
        ("BTRFS info (device sdb: state EA): forced readonly", ("read-only", "sdb")),
        ("EXT4-fs error (device sdb): ext4_lookup:1855: inode #2", ("filesystem-error", "sdb")),
        (
            "INFO: task jbd2/sdb-8:91 blocked for more than 120 seconds.",
            ("hung-task", "jbd2/sdb-8"),
        ),
        ("watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [x:1]", ("lockup", "CPU#3")),
        ("I/O error, dev fd0, sector 0 op 0x0:(READ)", None),
        ("operation not supported error, dev loop0, sector 0", None),
        ("EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro", None),
        ("Killed process 7 (I/O error, dev sda)", None),
    ],
)
def test_the_lines_that_tell_of_a_fault(line, fault):
    assert parse_fault(line.encode()) == fault
