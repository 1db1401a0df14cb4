"""What a stage is, and the loads and evidence that several share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.scorecard.counters import Change
from tests.scorecard.scoring import Evidence
from tests.scorecard.storage import SLOW

MI = 2**20
SECONDS = 16
# Seconds a second from which a wait matters, as for `--starved-after`.
STALL = 0.1

WEB = {"web": "4 serve 400 25"}
LIGHT_DISK_USE = {"database": f"1 fetch 8 200 {SLOW}/table", "neighbour": f"1 commit 4 2000 {SLOW}"}


@dataclass(frozen=True)
class Stage:
    """`culprits` gives roles their causes. With none, and no `outage`, the answer is nobody."""

    name: str
    act: Callable
    roles: tuple
    culprits: dict = field(default_factory=dict)
    outage: str | None = None
    pause: int = 10


def stage(*roles, **answer):
    return lambda act: Stage(act.__name__.replace("_", "-"), act, roles, **answer)


def web_starves(scene, change):
    web = scene.group("web")
    used, request = change.cores(web), scene.cast["web"].millicores / 1000
    yield Evidence("victim's cores", used, most=request)
    yield Evidence("victim's wait for a CPU, s/s", change.tasks(web, "waited"), max(STALL, used))


def database_waits(scene, change):
    waited = change.tasks(scene.group("database"), "disk")
    yield Evidence("victim's wait for the disk, s/s", waited, STALL)


def kills(change):
    return change.count("/proc/vmstat", "oom_kill")


def until_kill(scene, orders, *roles, seconds=120):
    before = scene.read(*roles)
    scene.order(WEB | orders)
    unchanged = f"grep -qx 'oom_kill {before.value('/proc/vmstat', 'oom_kill')}' /proc/vmstat"
    scene.vm.run(f"while {unchanged} && ((SECONDS < {seconds})); do sleep 1; done; sleep 2")
    return Change(before, scene.read(*roles))


def growth(change, group):
    return (change.count(f"{group}/memory.peak") or 0) / MI
