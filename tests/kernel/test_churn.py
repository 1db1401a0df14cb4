"""Ten thousand cgroups come and go."""

import gc
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from allocwatch.kernel import abi
from allocwatch.kernel.libbpf import Map, library
from tests.kernel import commands, rig

pytestmark = pytest.mark.native_only


def accounts_in_use(agent):
    for info in Path(f"/proc/{agent.process.pid}/fdinfo").iterdir():
        fields = dict(
            line.split(":\t", 1) for line in info.read_text().splitlines() if ":\t" in line
        )
        if int(fields.get("value_size", 0)) == abi.ACCOUNT_SIZE:
            descriptor = library().bpf_map_get_fd_by_id(int(fields["map_id"]))
            count = sum(
                len(keys) // 8 for keys, _ in Map(descriptor, 8, abi.ACCOUNT_SIZE).batches()
            )
            os.close(descriptor)
            return count
    raise AssertionError("the agent holds no accounts")


def churn(node, count):
    """One process passes through them all, since starting 10,000 would take minutes."""
    home = node.file("cpuacct", "/kubepods", "cgroup.procs")
    if not (child := os.fork()):
        try:
            last = None
            for _ in range(count):
                procs = node.file("cpuacct", rig.new_pod()[0], "cgroup.procs")
                procs.parent.mkdir()
                procs.write_text("0")
                time.sleep(0.0002)
                if last:
                    last.parent.rmdir()
                last = procs
            home.write_text("0")
            last.parent.rmdir()
        except OSError:
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def pods_with_series(agent):
    labels = [each.labels for each in agent.series() if "consumer" in each.labels]
    return {each["consumer"] for each in labels if each["slice"] == "kubepods"}


def test_totals_stay_right_and_all_returns_to_its_level():
    with rig.scratch(("cpuacct",)) as node:
        node.create("/kubepods/burstable")
        # More than one process can take: a pod that overran keeps its series for ten minutes.
        with commands.agent(node, "--capacity", "cpu=2,memory=1Gi") as agent:

            def settled_after(count):
                churn(node, count)
                for _ in range(10):
                    agent.next_sample()
                return accounts_in_use(agent), len(agent.series()), int(agent.status("VmRSS"))

            # The first round takes the heap to its high-water mark, which Python keeps.
            level, after = settled_after(10_000), settled_after(10_000)
            ours = agent.value("slice_cpu_usage_seconds_total", slice="kubepods")
            print(f"accounts, series and resident KiB: {level} and then {after}")
            assert ours == pytest.approx(rig.kernel_cpu_us(node, "/kubepods") / 1e6, rel=0.001)
            assert after[0] <= level[0] + 10 < 200
            assert after[1] <= level[1] + 10
            assert not pods_with_series(agent)
            # The history, up to 4 MiB, is still filling.
            assert after[2] <= level[2] + 8192


def test_of_thousands_of_pods_that_overran_ten_keep_their_series():
    with rig.scratch(("cpuacct",)) as node:
        node.create("/kubepods/burstable")
        with commands.agent(node, "--capacity", "cpu=550m,memory=1Gi") as agent:
            churn(node, 3000)
            agent.next_sample()
            assert len(pods_with_series(agent)) == 10


def test_the_collector_keeps_no_object_of_a_removed_cgroup():
    """The resident size is too coarse to show a small leak, but Python's count of blocks is not."""
    with rig.scratch(("cpuacct",)) as node, rig.watching(node) as collector:
        node.create("/kubepods/burstable")
        samples = collector.samples(0.2)

        def blocks_after(count):
            with ThreadPoolExecutor() as pool:
                churning = pool.submit(churn, node, count)
                while not churning.done():
                    next(samples)
                churning.result()
            for _ in range(15):
                next(samples)
            gc.collect()
            return sys.getallocatedblocks()

        level, after = blocks_after(3000), blocks_after(3000)
        print(f"blocks: {level} and then {after}")
        assert after - level < 3000 / 10
