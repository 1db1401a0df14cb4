"""`top` as a process: the demo, the fallback, and the ways it ends."""

import json
import os
import shlex
import signal
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from tests.kernel import commands, rig

pytestmark = pytest.mark.native_only
ONCE = ["top", "--count", "1", "--interval", "0.2", "-o", "json", "--no-api"]


def demo_cgroups(process):
    return list(Path("/sys/fs/cgroup").glob(f"**/allocwatch-demo-{process.pid}"))


def test_the_demo_shows_a_pod_and_then_a_daemon_going_over():
    with commands.started("top", "--demo", "-o", "json") as top:
        seen = list(islice(commands.reports(top), 17))
    assert all(r["demo"] and r["source"] == "bpf" for r in seen)
    over = [c["name"] for r in seen for c in r["consumers"] if c["cpu"]["overrun"]]
    assert list(dict.fromkeys(over)) == ["batch", "backup.service"]


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "closed pipe"])
def test_the_demo_ends_quietly_and_cleans_up(end):
    with commands.started("top", "--demo", "--interval", "0.2") as top:
        assert "DEMO" in top.stdout.readline()
        tops = demo_cgroups(top)
        pids = {pid for t in tops for f in t.rglob("cgroup.procs") for pid in f.read_text().split()}
        assert len(pids) == 6
        top.stdout.close() if end == "closed pipe" else top.send_signal(end)
        assert (top.wait(), top.stderr.read()) == (0, "")
    assert not [path for path in (*tops, *(Path("/proc", pid) for pid in pids)) if path.exists()]


def test_under_nohup_a_hang_up_is_ignored():
    def as_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    arguments = ("top", "--demo", "--interval", "0.2", "--count", "5", "-o", "json")
    with commands.started(*arguments, preexec_fn=as_nohup) as top:
        top.stdout.readline()
        top.send_signal(signal.SIGHUP)
        assert len(top.stdout.readlines()) == 4


def hiding(path):
    """A mount namespace of its own in which this folder is empty."""
    return [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs none {shlex.quote(path)} && exec "$@"',
        "-",
    ]


@pytest.mark.parametrize(
    ("wrapper", "cause", "fix"),
    [
        (["setpriv", "--bounding-set=-all"], "privilege", "sudo"),
        (
            hiding("/usr/lib/python3/dist-packages/bcc"),
            "bcc is not installed",
            "apt-get install python3-bpfcc",
        ),
        (hiding("/sys/kernel/btf"), "no BTF", "CONFIG_DEBUG_INFO_BTF"),
    ],
    ids=["root", "bcc", "BTF"],
)
def test_without_a_requirement_it_falls_back_or_says_the_fix(wrapper, cause, fix):
    def run(*more):
        command = [*wrapper, *rig.ALLOCWATCH, *ONCE, "--kubelet-flags", "", *more]
        return subprocess.run(command, capture_output=True, text=True)

    fallback, refusal = run(), run("--source", "bpf")
    report = json.loads(fallback.stdout)
    assert (fallback.returncode, report["source"]) == (0, "cgroupfs")
    assert report["slices"]["system"]["cpu"]["used"] is not None
    # Without privileges the kernel's log is closed too.
    (line,) = [each for each in fallback.stderr.splitlines() if "/dev/kmsg" not in each]
    assert "cgroupfs" in line
    assert cause in line
    assert (refusal.returncode, refusal.stdout) == (2, "")
    (line,) = refusal.stderr.splitlines()
    assert cause in line
    assert fix in line


def compiler_of(process):
    def find():
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        return next(
            (int(c) for c in children if b"compiler" in Path(f"/proc/{c}/cmdline").read_bytes()),
            None,
        )

    return commands.until(find)


def is_over(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.mark.parametrize("whom", ["compiler", "parent"])
def test_kill_9_during_the_compile_leaves_nothing(whom):
    before = commands.loaded_ids()
    with commands.started(*ONCE, "--source", "bpf") as top:
        child = compiler_of(top)
        os.kill(child if whom == "compiler" else top.pid, signal.SIGKILL)
        commands.until(lambda: is_over(child))
        if whom == "compiler":
            assert top.wait() == 2
            assert "the compiler died" in top.stderr.read()
    commands.until(lambda: commands.loaded_ids() <= before)
