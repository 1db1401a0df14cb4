"""Snapshots of real processes and files, against what /proc and the filesystem say of them."""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from allocwatch.collector.snapshots import take_snapshot
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.snapshot import MAX_FILES, MAX_PROCESSES
from tests.kernel import rig

UNIT = "/system.slice/backup.service"
BACKUP = ConsumerId(slice="system", kind="daemon", name="backup.service")
MI = 2**20
SECRET = "hunter2-correct-horse"
_PRELUDE = """
import mmap, os, sys, time
open("/proc/self/comm", "w").write(sys.argv[1])
def ready(): print(flush=True)
block = mmap.mmap(-1, 65536)
"""


@pytest.fixture
def node():
    """Without the shared node's BPF programs, which nothing here needs."""
    with rig.scratch() as scratch:
        yield scratch


@pytest.fixture
def disk():
    """A folder on a disk, which /tmp need not be."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


def start(node, name, code):
    command = [sys.executable, "-ISc", _PRELUDE + code, name, SECRET]
    process = node.spawn(UNIT, command, stdout=subprocess.PIPE, env=os.environ | {"KEY": SECRET})
    with process.stdout:
        assert process.stdout.readline()
    return process


def look(node, subject):
    options = NodeOptions(subtree=node.subtree, api=False)
    with closing(Discovery(options)) as discovery:
        found = take_snapshot(BACKUP, subject, options, discovery)
    assert SECRET.encode() not in msgspec.json.encode(found)
    return found


def test_the_largest_process_comes_first_with_the_kernels_figure(node):
    start(node, "parent", "ready(); time.sleep(600)")
    child = start(node, "child", "held = b'x' * (48 << 20); ready(); time.sleep(600)")
    first, second = look(node, "memory").processes
    status = Path(f"/proc/{child.pid}/status").read_text()
    assert (first.name, first.pid, second.name) == ("child", child.pid, "parent")
    assert first.memory == pytest.approx(int(status.split("RssAnon:")[1].split()[0]) * 1024, abs=MI)


def test_the_busiest_process_is_named_and_an_idle_one_is_not(node):
    start(node, "idle", "ready(); time.sleep(600)")
    start(node, "spinner", "ready()\nwhile True: pass")
    assert [each.name for each in look(node, "cpu").processes] == ["spinner"]


@pytest.mark.parametrize(
    ("flags", "access", "use"),
    [
        ("O_WRONLY", "os.lseek(fd, n % 64 << 16, 0); os.write(fd, block)", "written"),
        ("O_WRONLY", "os.pwrite(fd, block, n % 64 << 16)", "written"),
        ("O_RDONLY", "os.lseek(fd, n % 63 << 16, 0); os.readv(fd, [block])", "read"),
        ("O_RDONLY", "os.preadv(fd, [block], n % 64 << 16)", "open"),
    ],
)
def test_the_busy_file_comes_before_its_processes_log_and_a_larger_idle_file(
    node, disk, flags, access, use
):
    for name, size in (("table", 4 * MI), ("archive", 8 * MI)):
        (disk / name).write_bytes(SECRET.encode().ljust(size))
        subprocess.run(["sync", disk / name], check=True)
    start(node, "keeper", f"kept = open('{disk}/archive'); ready(); time.sleep(600)")
    code = f"""
fd, log = os.open('{disk}/table', os.{flags} | os.O_DIRECT), open('{disk}/log', 'a')
ready()
for n in range(10**6): {access}; print(n, file=log, flush=True); time.sleep(0.01)
"""
    start(node, "hog", code)
    found = look(node, "disk")
    first = found.files[0]
    assert (first.path, first.process, first.use) == (f"{disk}/table", "hog", use)
    assert first.bytes == (disk / "table").stat().st_blocks * 512
    assert [each.name for each in found.processes] == ["hog"]
    assert f"{disk}/archive" not in [each.path for each in found.files]


def start_script(node, disk, child):
    """A parent that logs, and runs one child after another, as a shell script does."""
    (disk / "table").write_bytes(bytes(4 * MI))
    code = f"""
log = open('{disk}/log', 'a')
ready()
while True:
    if not os.fork():
        open('/proc/self/comm', 'w').write('worker')
        fd = os.open('{disk}/table', os.O_WRONLY | os.O_DIRECT)
        {child}
        os._exit(0)
    os.wait(); print('done', file=log, flush=True)
"""
    start(node, "script", code)


def test_what_children_wrote_is_not_given_to_their_parents_log(node, disk):
    start_script(node, disk, "for n in range(30): os.write(fd, block); time.sleep(0.01)")
    found = look(node, "disk")
    assert (found.files[0].path, found.files[0].process) == (f"{disk}/table", "worker")
    assert "script" not in [each.name for each in found.processes]


def test_no_bystanders_log_is_named_for_writers_that_end_unseen(node, disk):
    start_script(node, disk, "os.write(fd, block); os.close(fd); log.close(); time.sleep(0.01)")
    code = f"""
log = open('{disk}/other.log', 'a')
ready()
while True: print('alive', file=log, flush=True); os.fsync(log); time.sleep(0.2)
"""
    start(node, "logger", code)
    found = look(node, "disk")
    assert {each.process for each in found.files} <= {"worker"}
    assert {each.name for each in found.processes} <= {"worker"}


def test_a_snapshot_has_the_bytes_that_the_kernel_counted(node, disk):
    code = f"""
fd = os.open('{disk}/table', os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
ready()
while True: os.pwrite(fd, block, 0); time.sleep(0.01)
"""
    counters = Path(f"/proc/{start(node, 'hog', code).pid}/io")

    def written():
        return int(counters.read_text().partition("\nwrite_bytes:")[2].split()[0])

    before, found, after = written(), look(node, "disk"), written()
    assert (after - before) / 2 < found.moved <= after - before


def test_a_file_in_memory_is_found_by_its_writer(node):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        write = f"f = open('{file.name}', 'wb', 0); f.write(bytes(3 << 20))"
        start(node, "spooler", f"{write}; ready(); time.sleep(600)")
        (found,) = look(node, "memory").files
    assert (found.path, found.bytes, found.process) == (file.name, 3 * MI, "spooler")


def test_many_processes_and_files_with_awkward_names_make_a_small_snapshot(node):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        code = f"""
os.makedirs(deep := '{folder}' + ('/' + '\\x01' * 250) * 12)
kept = [open(f'{{deep}}/{{n}}', 'wb', 0) for n in range(100)]
for file in kept: file.write(b'x')
end, alive = os.pipe()
for n in range(200):
    open('/proc/self/comm', 'w').write('\\x01' * 12 + str(n))
    if not os.fork(): os.close(alive); os.read(end, 1); os._exit(0)
ready(); time.sleep(600)
"""
        start(node, "forker", code)
        found = look(node, "memory")
    assert (len(found.processes), len(found.files)) == (MAX_PROCESSES, MAX_FILES)
    assert len(msgspec.json.encode(found)) < 64 * 1024


def test_a_consumer_that_has_gone_has_no_snapshot(node):
    assert look(node, "memory") is None
