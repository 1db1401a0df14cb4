"""Disks that someone fills, and disks that are just slow."""

from tests.scorecard.scoring import Evidence
from tests.scorecard.stages.stage import (
    LIGHT_DISK_USE,
    SECONDS,
    WEB,
    database_waits,
    stage,
    web_starves,
)
from tests.scorecard.storage import LEFT, RIGHT, SLOW

DISK_USERS = ("web", "database", "neighbour")


def _limit(scene, role, path=SLOW):
    iops = scene.dice(role).choice((60, 80, 100))
    scene.storage.throttle(path, iops)
    return iops


def _reads(scene, path=SLOW):
    dice = scene.dice("reads")
    return {"reader": f"{dice.randint(6, 12)} fetch {dice.choice((16, 64, 128))} 0 {path}/archive"}


def _operations(scene, change, role, path):
    return change.operations(scene.group(role), scene.storage.devices[path])


def _filled(scene, change, iops, role, path=SLOW, victims_path=SLOW):
    total = max(1, change.disk(scene.storage.disks[path], "operations"))
    yield Evidence("disk's operations over its limit", total / change.seconds / iops, 0.8)
    yield Evidence("culprit's share of them", _operations(scene, change, role, path) / total, 0.5)
    share = _operations(scene, change, "database", victims_path) / total
    yield Evidence("victim's share of them", share, most=0.1)
    yield from database_waits(scene, change)


def _degraded(scene, change, path):
    disk = scene.storage.disks[path]
    total = change.disk(disk, "operations")
    yield Evidence("disk's operations a second", total / change.seconds, 1, 5)
    yield Evidence("seconds for each", change.disk(disk, "latency") / max(total, 1), 0.1)
    yield from database_waits(scene, change)


@stage(*DISK_USERS, "reader", culprits={"reader": "disk"})
def reader_fills_disk(scene):
    iops = _limit(scene, "reader")
    scene.order(WEB | LIGHT_DISK_USE | _reads(scene))
    yield from _filled(scene, scene.watch(SECONDS, "reader", "database"), iops, "reader")


@stage(*DISK_USERS, "writer", culprits={"writer": "disk"})
def writer_fills_disk(scene):
    dice, iops = scene.dice("writes"), _limit(scene, "writer")
    order = f"{dice.randint(8, 16)} commit {dice.choice((16, 64, 128))} 0 {SLOW}"
    # The victim commits too. QEMU queues reads apart from writes, so a reader would hardly wait.
    scene.order(WEB | LIGHT_DISK_USE | {"writer": order, "database": f"1 commit 8 200 {SLOW}"})
    yield from _filled(scene, scene.watch(SECONDS, "writer", "database"), iops, "writer")


@stage(*DISK_USERS)
def slow_disk(scene):
    """The light use that the disk otherwise serves at once, on a volume that has degraded."""
    scene.storage.throttle(SLOW, scene.dice("degraded").choice((3, 4)))
    scene.order(WEB | LIGHT_DISK_USE)
    yield from _degraded(scene, scene.watch(SECONDS, "database"), SLOW)


@stage(*DISK_USERS, "reader", "scanner", culprits={"reader": "disk"})
def two_disks(scene):
    """A bystander does more on another disk than the culprit does on the victim's."""
    iops = _limit(scene, "two disks")
    bystander = {"scanner": f"2 fetch 64 {scene.dice('bystander').randint(3, 6)} {RIGHT}/archive"}
    scene.order(WEB | LIGHT_DISK_USE | _reads(scene) | bystander)
    change = scene.watch(SECONDS, "reader", "database", "scanner")
    elsewhere = _operations(scene, change, "scanner", RIGHT) / change.seconds
    yield Evidence("bystander's operations a second", elsewhere, iops)
    yield from _filled(scene, change, iops, "reader")


@stage("web", "database", "reader")
def waits_on_another_disk(scene):
    """The victim's own disk has degraded. It seldom touches the disk that the reader fills."""
    iops = _limit(scene, "another disk")
    scene.storage.throttle(LEFT, scene.dice("degraded").choice((3, 4)))
    database = f"1 fetch 8 100 {LEFT}/table\n1 fetch 8 5000 {SLOW}/table"
    scene.order(WEB | _reads(scene) | {"database": database})
    change = scene.watch(SECONDS, "reader", "database")
    filled = _operations(scene, change, "reader", SLOW) / change.seconds / iops
    yield Evidence("reader's operations over its disk's limit", filled, 0.8)
    seldom = _operations(scene, change, "database", SLOW) / change.seconds
    yield Evidence("victim's operations a second there", seldom, most=0.4)
    yield from _degraded(scene, change, LEFT)


@stage("web", "database", "reader", culprits={"reader": "disk"})
def two_volumes(scene):
    """Each pod is the only user of its volume."""
    iops = _limit(scene, "two volumes", LEFT)
    scene.order(WEB | _reads(scene, RIGHT) | {"database": f"1 fetch 8 200 {LEFT}/table"})
    change = scene.watch(SECONDS, "reader", "database")
    yield from _filled(scene, change, iops, "reader", RIGHT, LEFT)


@stage(*DISK_USERS, "reader", "busy daemon", culprits={"busy daemon": "cpu", "reader": "disk"})
def two_causes(scene):
    iops = _limit(scene, "two causes")
    hog = {"busy daemon": f"{scene.dice('two causes').randint(4, 8)} spin 0 0"}
    scene.order(WEB | LIGHT_DISK_USE | _reads(scene) | hog)
    change = scene.watch(SECONDS, "web", "busy daemon", "reader", "database")
    yield Evidence("daemon's cores", change.cores(scene.group("busy daemon")), 1)
    yield from web_starves(scene, change)
    yield from _filled(scene, change, iops, "reader")
