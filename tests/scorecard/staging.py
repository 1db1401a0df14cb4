"""Runs the stages on a real node, and saves each seed's recording and answers."""

import json
import shutil
import time
from contextlib import contextmanager
from dataclasses import asdict

from tests.scorecard.scene import Scene
from tests.scorecard.scoring import Answer, Window
from tests.scorecard.stages import STAGES
from tests.scorecard.storage import prepare, volumes_disk
from tests.testbed.cluster import running_cluster
from tests.testbed.prerequisites import require_programs

# The chart's default, which is not passed to it.
INTERVAL = 5


@contextmanager
def staged_node(folder, arguments=""):
    require_programs("gcc", "stress-ng")
    logs = folder / "logs"
    logs.mkdir(parents=True)
    # The scheduler's statistics give each task's wait for a disk, with or without PSI.
    arguments = f"schedstats=enable {arguments}"
    with (
        volumes_disk() as disk,
        running_cluster(logs, quotas=True, arguments=arguments, disks=[disk]) as cluster,
    ):
        prepare(cluster.vm)
        cluster.agent.wait_ready()
        yield cluster


def run_seed(scene, names, path):
    """Write PATH.json and PATH.jsonl.zst, afresh during each pause and at the end."""
    stages = [stage for name, stage in STAGES.items() if name in names]
    windows = []
    began = time.monotonic()

    def save():
        # This fails if the agent has restarted, before its shorter history replaces what is saved.
        scene.cluster.agent.wait_ready()
        recording = scene.cluster.agent.record(time.monotonic() - began + 2 * INTERVAL)
        shutil.move(recording, path.with_suffix(".jsonl.zst"))
        saved = {"planned": [each.name for each in stages], "windows": [*map(asdict, windows)]}
        path.with_suffix(".json").write_text(json.dumps(saved, indent=1))

    # The steady pod has its size long before anything else grows.
    scene.order({"steady": f"1 hold {scene.dice('steady').randint(480, 580)} 200"}, lasting=True)
    for stage in stages:
        if stage.name == "pods-starting":
            scene.start(*stage.roles)
        else:
            scene.start(*(role for each in stages for role in each.roles))
        of_disks = "disk" in stage.culprits.values()
        earlier = scene.operations() if of_disks else {}
        start = scene.read().time
        evidence = list(stage.act(scene))
        scene.calm()
        calmed = time.monotonic()
        later = scene.operations() if of_disks else {}
        if stage.pause:
            save()
        time.sleep(max(0, calmed + stage.pause - time.monotonic()))
        answers = [Answer(scene.cast[role].title, cause) for role, cause in stage.culprits.items()]
        answers += [Answer(stage.outage, "outage")] if stage.outage else []
        operations = {name: later[name] - count for name, count in earlier.items()}
        window = Window(stage.name, start, scene.read().time, answers, evidence, operations)
        windows.append(window)
        figures = "; ".join(map(str, evidence))
        print(f"{path.name} {stage.name}, {window.end - start:.0f} s: {figures}", flush=True)
    time.sleep(INTERVAL)
    save()


def stage_all(folder, seeds, names, arguments):
    with staged_node(folder, arguments) as cluster:
        scene = None
        for seed in seeds:
            if scene:
                scene.clear()
            scene = Scene(cluster, seed)
            run_seed(scene, names, folder / f"seed-{seed}")
