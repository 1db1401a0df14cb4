"""What snapshots of a pod with 5,000 processes cost the samples that are taken meanwhile."""

import subprocess
import threading
import time
from contextlib import closing
from itertools import cycle, islice, pairwise

import msgspec

from allocwatch.collector.snapshots import take_snapshot
from allocwatch.kube.discovery import Discovery
from allocwatch.model.samples.consumer_id import ConsumerId
from tests.bench.figures import show
from tests.kernel import rig

PROCESSES, SAMPLES, INTERVAL = 5000, 20, 0.5
#: Each ends when its input does.
CROWD = f"exec 3<&0; for n in $(seq {PROCESSES}); do cat <&3 & done; echo; wait"


def _longest_interval(collector):
    times = [sample.monotonic for sample in islice(collector.samples(INTERVAL), SAMPLES + 2)]
    # The first interval ends with a 100 ms bin, wherever it began.
    return max(b - a for a, b in pairwise(times[1:])) * 1000


def run():
    path, key = rig.new_pod()
    uid = key.removeprefix("pod/")
    who = ConsumerId(slice="kubepods", kind="pod", name=uid, uid=uid)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    taken, stop = [], threading.Event()
    with (
        rig.scratch() as node,
        node.spawn(rig.container_in(path), ["sh", "-c", CROWD], **pipes) as crowd,
        rig.watching(node) as collector,
        closing(Discovery(collector.options)) as discovery,
    ):
        crowd.stdout.readline()

        def look():
            for subject in cycle(("memory", "cpu", "disk")):
                began, cpu = time.monotonic(), time.thread_time()
                snapshot = take_snapshot(who, subject, collector.options, discovery)
                taken.append((snapshot, time.monotonic() - began, time.thread_time() - cpu))
                if stop.is_set():
                    return

        without = _longest_interval(collector)
        (thread := threading.Thread(target=look)).start()
        meanwhile = _longest_interval(collector)
        stop.set()
        thread.join()
    snapshots, seconds, cpu = zip(*taken, strict=True)
    show("longest interval, one snapshot after another", meanwhile, "ms", without, "none")
    show("  processes that the first one counted", sum(p.count for p in snapshots[0].processes), "")
    show("  largest snapshot", max(len(msgspec.json.encode(each)) for each in snapshots), "bytes")
    show("  longest snapshot", max(seconds), "s")
    show("  most CPU for one", max(cpu), "s")
