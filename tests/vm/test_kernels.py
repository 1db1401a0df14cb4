"""tests/kernel, on each kernel and cgroup version that allocwatch claims."""

from xml.etree import ElementTree

import pytest

from tests.testbed.prerequisites import require_platforms, require_vm
from tests.testbed.vm import KERNELS, VM
from tests.testbed.worktree import run_pytest, sync

CGROUP_FILESYSTEM = {1: "cgroupfs", 2: "cgroup2fs"}

NEWEST = "6.12-v2"
#: With test_what_needs_a_guest, the newest guest runs all that a guest can. The others leave out
#: what depends on neither their kernel nor their cgroup version.
SUITES = {
    "6.1-v1": "not test_processes and not test_waits",
    "6.1-v2": "not (test_processes or test_gauges or test_serve or test_userspace_kills)",
    NEWEST: "not vm_only",
}
#: Every program is loaded, and its use and waits are held against the kernel's own counters.
LOAD = (
    "tests/kernel/test_runtime.py::test_the_verifier_needs_under_half_of_its_limit",
    "tests/kernel/test_runtime.py::test_runtime_is_within_a_thousandth_of_the_kernels[spin]",
    "tests/kernel/test_waits.py::test_total_wait_is_within_5_percent_of_schedstat",
)
HOLDER = "tests/kernel/test_waits.py::test_the_wait_goes_to_the_hog_and_not_to_a_bystander"
VICTIM = "tests/kernel/test_oom.py::test_at_the_kubepods_limit_the_victim_is_not_the_cause"
#: A command, and what it must print for the guest to be what its name says.
PROOFS = {
    "arm64": ("uname -m", "aarch64"),
    "5.10": ("uname -v", "Debian 5.10."),
    "real-time": ("uname -v", "PREEMPT_RT"),
    "newest": ("dpkg-query -W python3-bpfcc", "0.31."),
}

pytestmark = pytest.mark.timeout(1800)


def test_what_needs_a_guest():
    passes_in(NEWEST, "-m", "vm_only")


@pytest.mark.parametrize("name", [name for name in KERNELS if name != NEWEST])
def test_the_programs_load(name):
    passes_in(name, *LOAD)


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_suite_passes_without_headers(name):
    passes_in(name, "-k", SUITES[name])


@pytest.mark.parametrize("name", PROOFS)
def test_use_waits_and_ooms_on_other_platforms(name):
    require_platforms()
    passes_in(name, *LOAD, HOLDER, VICTIM)


def passes_in(name, *selection):
    require_vm()
    for last_try in (False, True):
        # A small guest is quick to fill, as the test of a node-wide OOM must.
        with VM(name, memory="1G") as vm:
            try:
                check(vm, name, selection)
                break
            except Exception:
                if last_try or not vm.emulator_failed():
                    raise


def check(vm, name, selection):
    release = vm.run("uname -r").strip()
    print(f"{name} runs Linux {release}")
    assert vm.kernel.version is None or release.startswith(f"{vm.kernel.version}.")
    if name in PROOFS:
        command, expected = PROOFS[name]
        assert expected in vm.run(command)
    memory = "/sys/fs/cgroup/memory" if vm.kernel.cgroup == 1 else "/sys/fs/cgroup"
    assert vm.run(f"stat -fc %T {memory}").strip() == CGROUP_FILESYSTEM[vm.kernel.cgroup]
    # Everywhere that bcc looks for headers, the module that embeds them included.
    headers = "/usr/src/linux* /lib/modules/*/build/ /lib/modules/*/source/ /sys/kernel/kheaders*"
    assert vm.run(f"modprobe -q kheaders; ls -d {headers} 2>/dev/null; true") == ""

    sync(vm)
    output = ("-vs", "--tb=short", "--durations=5", "--junitxml=/tmp/results.xml")
    assert run_pytest(vm, *selection, *output) == 0

    suite = ElementTree.fromstring(vm.run("cat /tmp/results.xml")).find("testsuite")
    assert int(suite.get("tests")) > 0
    assert int(suite.get("skipped")) == 0, "nothing may skip in the guest"
