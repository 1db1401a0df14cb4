"""The loads of mishaps.py: `mishap_loads.py NAME ARGUMENT`. SIGUSR1 makes a hoarder hoard."""

import ctypes
import errno
import mmap
import os
import signal
import socket
import struct
import sys
import threading
import time

LIBC = ctypes.CDLL(None, use_errno=True)
FUSE_GETATTR, FUSE_INIT, FUSE_UNANSWERED = 3, 26, (2, 36, 42)


def _timed(call):
    """Prints the length of every call that took over a second."""
    while True:
        began = time.monotonic()
        call()
        if (took := time.monotonic() - began) > 1:
            print(took, flush=True)
        time.sleep(0.2)


def write(folder):
    file = os.open(f"{folder}/{os.getpid()}", os.O_CREAT | os.O_WRONLY | os.O_SYNC)
    _timed(lambda: os.pwrite(file, b"x", 0))


def look(folder):
    _timed(lambda: os.path.exists(f"{folder}/{time.monotonic_ns()}"))


def serve_fuse(folder):
    """An empty filesystem."""
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert not LIBC.mount(b"bucket", folder.encode(), b"fuse", ctypes.c_ulong(0), options)
    answers = {
        FUSE_INIT: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
        FUSE_GETATTR: struct.pack("Q2I6Q10I", 0, 0, 0, 1, *[0] * 8, 0o40755, 2, *[0] * 5),
    }
    while True:
        _, operation, unique = struct.unpack_from("2IQ", os.read(device, 1 << 17))
        if operation not in FUSE_UNANSWERED:
            body = answers.get(operation, b"")
            error = 0 if body else -errno.ENOENT
            os.write(device, struct.pack("IiQ", 16 + len(body), error, unique) + body)


def _hoard(take, count):
    """A tenth at once, and the rest at the signal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    held = [take(number) for number in range(count // 10)]
    signal.sigwait([signal.SIGUSR1])
    held += [take(number) for number in range(count // 10, count)]
    print(len(held), flush=True)
    signal.pause()


def instances(count):
    _hoard(lambda _: LIBC.inotify_init(), int(count))


def watches(count):
    instance = LIBC.inotify_init()

    def watch(number):
        os.mkdir(path := f"/run/watched{number}")
        return LIBC.inotify_add_watch(instance, path.encode(), 2)

    _hoard(watch, int(count))


def files(count):
    _hoard(lambda _: os.open("/dev/null", os.O_RDONLY), int(count))


def threads(count):
    _hoard(lambda _: threading.Thread(target=threading.Event().wait).start(), int(count))


def heap(mib):
    _hoard(lambda _: (time.sleep(0.05), b"x" * 2**20), int(mib))


def churn(mib):
    """Takes memory and gives it back, as any daemon does."""
    while True:
        with mmap.mmap(-1, int(mib) * 2**20, mmap.MAP_PRIVATE) as memory:
            memory.write(b"x" * len(memory))
        time.sleep(0.3)


def flows(count):
    """To the node's end of its own veth pair."""
    sender = socket.socket(type=socket.SOCK_DGRAM)
    _hoard(lambda number: sender.sendto(b"x", ("10.99.0.1", 10000 + number)), int(count))


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
