"""Hogs of the CPU."""

from tests.scorecard.scoring import Evidence
from tests.scorecard.stages.stage import SECONDS, WEB, stage, web_starves


@stage("web", "hogs", culprits={"hogs": "cpu"})
def replicas_hog_cpu(scene):
    scene.order(WEB | {"hogs": f"{scene.dice('hogs').randint(2, 4)} spin 0 0"})
    change = scene.watch(SECONDS, "web", "hogs")
    least = min(map(change.cores, scene.groups("hogs")))
    yield Evidence("cores of the smallest replica", least, 2 * scene.cast["hogs"].millicores / 1000)
    yield from web_starves(scene, change)


@stage("web", "busy daemon", culprits={"busy daemon": "cpu"})
def daemon_hogs_cpu(scene):
    scene.order(WEB | {"busy daemon": f"{scene.dice('daemon').randint(4, 8)} spin 0 0"})
    change = scene.watch(SECONDS, "web", "busy daemon")
    yield Evidence("daemon's cores", change.cores(scene.group("busy daemon")), 1)
    yield from web_starves(scene, change)
