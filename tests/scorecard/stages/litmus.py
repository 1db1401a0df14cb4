"""stress-ng with the arguments that LitmusChaos's experiments of these names give it.

They were not made to hurt a given pod. So the kernel's counters also say whether anyone was hurt,
and only then must the hog be named.
"""

from dataclasses import replace

from tests.scorecard.counters import KUBEPODS
from tests.scorecard.scoring import Evidence
from tests.scorecard.stages.stage import (
    LIGHT_DISK_USE,
    MI,
    SECONDS,
    WEB,
    database_waits,
    growth,
    kills,
    stage,
    until_kill,
    web_starves,
)
from tests.scorecard.storage import SLOW

CPU_HOG = "--timeout 60s --cpu 2 --cpu-load 100"


def _of_harm(evidence):
    return (replace(each, of_harm=True) for each in evidence)


def _hog_cpu(scene, role):
    scene.order(WEB | {role: scene.stress_ng(CPU_HOG)})
    change = scene.watch(SECONDS, "web", role)
    yield Evidence("hog's cores", change.cores(scene.group(role)), 0.5)
    yield from _of_harm(web_starves(scene, change))


@stage("web", "helper", culprits={"helper": "cpu"})
def node_cpu_hog(scene):
    """A pod with no requests, with one worker for each CPU."""
    yield from _hog_cpu(scene, "helper")


@stage("web", "scanner", culprits={"scanner": "cpu"})
def pod_cpu_hog(scene):
    """The same in the container of a pod that is already running."""
    yield from _hog_cpu(scene, "scanner")


@stage("web", "database", "neighbour", "writer", culprits={"writer": "disk"})
def pod_io_stress(scene):
    """Writes through the page cache, and calls sync."""
    scene.storage.throttle(SLOW, scene.dice("io stress").choice((60, 80, 100)))
    hog = scene.stress_ng(f"--timeout 60s --io 4 --hdd 4 --hdd-bytes 10% --temp-path {SLOW}")
    scene.order(WEB | LIGHT_DISK_USE | {"writer": hog, "database": f"1 commit 8 200 {SLOW}"})
    change = scene.watch(SECONDS, "writer", "database")
    group, device = scene.group("writer"), scene.storage.devices[SLOW]
    written = change.of(lambda now: now.operations(group, device, ["wbytes"]))
    total = change.disk(scene.storage.disks[SLOW], "written")
    yield Evidence("hog's MiB written", written / MI, 50)
    yield Evidence("its share of all", written / max(total, 1), 0.5)
    yield from _of_harm(database_waits(scene, change))


@stage("web", "steady", "reader", culprits={"reader": "memory"}, pause=20)
def pod_memory_hog(scene):
    """MEMORY_CONSUMPTION is set above the room that the pods have left."""
    size = scene.dice("memory hog").choice((700, 800, 900))
    hog = scene.stress_ng(f"--timeout 60s --vm 4 --vm-bytes {size}M")
    change = until_kill(scene, {"reader": hog}, "reader", seconds=30)
    yield Evidence("hog's growth, MiB", growth(change, scene.group("reader")), 200)
    ooms = change.count(f"{KUBEPODS}/memory.events.local", "oom")
    yield Evidence("OOMs at the kubepods limit", ooms, 1, of_harm=True)
    yield Evidence("OOM kills", kills(change), 1, of_harm=True)
