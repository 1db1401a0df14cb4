"""Memory that runs out."""

from tests.scorecard.counters import KUBEPODS, Change
from tests.scorecard.scoring import Evidence
from tests.scorecard.stages.stage import (
    MI,
    SECONDS,
    WEB,
    database_waits,
    growth,
    kills,
    stage,
    until_kill,
)
from tests.scorecard.storage import SLOW


def _leak_until_kill(scene, role, mebibytes_a_second, *others):
    return until_kill(scene, {role: f"1 leak 4096 {mebibytes_a_second}"}, role, *others)


@stage("web", "steady", "database", "scanner", "grower", culprits={"grower": "memory"}, pause=20)
def thrashing(scene):
    """One pod takes the room of two others' files. The scanner then reads most, and is a victim."""
    dice = scene.dice("thrashing")
    scene.order(
        WEB
        | {
            "database": f"1 lookup {dice.randint(60, 80)} 20 {SLOW}/table",
            "scanner": f"1 scan {dice.randint(110, 140)} 1000 {SLOW}/archive",
        }
    )
    now = scene.watch(4).after
    cache = sum(
        now.value(f"{KUBEPODS}/memory.stat", f"{age}_file") for age in ("active", "inactive")
    )
    room = now.value(f"{KUBEPODS}/memory.max") - now.value(f"{KUBEPODS}/memory.current") + cache
    size = room // MI - dice.randint(50, 70)
    scene.storage.throttle(SLOW, 60)
    scene.order({"grower": f"1 hold {size} {size // 8}"})
    small = (
        f"(($(< /sys/fs/cgroup/{scene.group('grower')}/memory.current) < {0.95 * size * MI:.0f}))"
    )
    scene.vm.run(f"while {small} && ((SECONDS < 60)); do sleep 1; done")
    change = scene.watch(SECONDS, "database", "scanner", "grower")

    def held(role):
        return change.after.value(f"{scene.group(role)}/memory.current") / MI

    def refaults(role):
        return change.count(f"{scene.group(role)}/memory.stat", "workingset_refault_file")

    yield Evidence("culprit's MiB", held("grower"), 0.9 * size)
    yield Evidence(
        "times kubepods was full", change.count(f"{KUBEPODS}/memory.events.local", "max"), 10
    )
    yield Evidence("OOM kills", kills(Change(now, change.after)), most=0)
    for role in ("database", "scanner"):
        yield Evidence(f"{role}'s MiB", held(role), most=scene.cast[role].mebibytes)
        yield Evidence(f"{role}'s refaults", refaults(role), 1000)
    yield from database_waits(scene, change)


@stage("web", "steady", "leaker", culprits={"leaker": "memory"}, pause=20)
def pod_leaks(scene):
    change = _leak_until_kill(scene, "leaker", scene.dice("leak").randint(18, 28), "steady")
    steady = change.before.value(f"{scene.group('steady')}/memory.current") / MI
    yield Evidence("steady pod's MiB", steady, 450)
    yield Evidence("culprit's growth, MiB", growth(change, scene.group("leaker")), 200)
    yield Evidence(
        "OOMs at the kubepods limit", change.count(f"{KUBEPODS}/memory.events.local", "oom"), 1
    )
    yield Evidence("OOM kills", kills(change), 1)


@stage("web", "steady", "leaky daemon", culprits={"leaky daemon": "memory"}, pause=20)
def daemon_leaks(scene):
    change = _leak_until_kill(scene, "leaky daemon", scene.dice("daemon leak").randint(70, 110))
    yield Evidence("daemon's growth, MiB", growth(change, scene.group("leaky daemon")), 1000)
    yield Evidence(
        "OOMs at the kubepods limit", change.count(f"{KUBEPODS}/memory.events.local", "oom"), most=0
    )
    yield Evidence("OOM kills", kills(change), 1)
