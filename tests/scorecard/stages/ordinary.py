"""The ordinary life of a node, in which nobody is to blame."""

import tempfile
from pathlib import Path

from tests.scorecard.counters import KUBEPODS, Change
from tests.scorecard.image import image_archive
from tests.scorecard.scoring import Evidence
from tests.scorecard.stages.stage import (
    MI,
    SECONDS,
    STALL,
    WEB,
    kills,
    stage,
)
from tests.scorecard.storage import FAST

KUBELET = "system.slice/kubelet.service"


@stage("web")
def pods_starting(scene):
    roles = [role for role, actor in scene.cast.items() if actor.namespace]
    scene.order(WEB)
    before = scene.read()
    scene.start(*roles)
    groups = [group for role in roles if role != "web" for group in scene.groups(role)]
    after = scene.read(*roles)
    yield Evidence("new pods with processes", sum(bool(after.pids(each)) for each in groups), 10)
    yield Evidence("OOM kills", kills(Change(before, after)), most=0)


@stage(pause=0)
def idle(scene):
    change = scene.watch(SECONDS)
    yield Evidence("idle cores", change.rate(lambda now: now.idle()), 1)
    yield Evidence("pods' cores", change.cores(KUBEPODS), most=0.5)


@stage("web", "limited")
def own_limits(scene):
    """It wants more CPU than its quota, and more of a file than its memory limit holds."""
    # Under its quota an emulated pod reads about 6 MiB a second, and refaults need a second pass.
    scene.order(
        WEB | {"limited": f"2 scan {scene.dice('limits').randint(32, 40)} 9999 {FAST}/assets"}
    )
    change = scene.watch(SECONDS, "limited")
    pod = scene.group("limited")
    # The container has the same quota as its pod, and either may be the one that throttles.
    throttled = sum(
        change.count(f"{each}/cpu.stat", "throttled_usec") for each in change.after.under(pod)
    )
    yield Evidence("throttled, s/s", throttled / 1e6 / change.seconds, STALL)
    yield Evidence(
        "its refaults", change.count(f"{pod}/memory.stat", "workingset_refault_file"), 1000
    )
    yield Evidence(
        "times kubepods was full", change.count(f"{KUBEPODS}/memory.events.local", "max"), most=0
    )
    yield Evidence("OOM kills", kills(change), most=0)


@stage("web")
def image_import(scene):
    dice = scene.dice("image")
    size = dice.randint(100, 160)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "image.tar").write_bytes(image_archive(dice, size))
        scene.vm.copy(folder, FAST)
    scene.order(WEB)
    before = scene.read()
    scene.vm.run(f"ctr -n k8s.io images import {FAST}/image.tar && sync -f /var/lib/containerd")
    written = Change(before, scene.read()).disk("vdb", "written")
    yield Evidence("MiB written to the runtime's disk", written / MI, size)


@stage("web", outage="kubelet")
def kubelet_restart(scene):
    scene.order(WEB)
    before = scene.read(groups=[KUBELET]).pids(KUBELET)
    # kubeadm's unit waits 10 s before it starts the kubelet again.
    scene.cluster.node.restart_kubelet(down=scene.dice("restart").randint(5, 10))
    after = scene.read(groups=[KUBELET]).pids(KUBELET)
    yield Evidence("kubelet processes that ended", len(before - after), 1)
    yield Evidence("kubelet processes that began", len(after - before), 1)
