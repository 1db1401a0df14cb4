"""Hangs, shortages, faults and hidden memory, in rounds. Unrelated ones run at once."""

from tests.scorecard.mishaps import daemons, hangs, hidden, machine, memory, tables
from tests.scorecard.mishaps.mishap import Round
from tests.testbed.node import NAME

_TOP, _WHY = f"top --on {NAME} --count 1", f"why node/{NAME}"
_POD_BY_POD = (
    *(hangs.FrozenVolume(), hangs.StoppedNfsServer(), hangs.StoppedFuseDaemon()),
    *(tables.VolumeSpace(), tables.VolumeInodes(), machine.SelfSignedKubelet()),
    *(machine.HungTask(), machine.FailingDisk(), machine.DiskPressure()),
    *(tables.OpenFiles(), tables.Pids(), tables.Conntrack()),
    *(tables.InotifyInstances(), tables.InotifyWatches(), memory.Zram()),
)
_HIDDEN = (
    *(daemons.Stopped("kubelet", "kubelet"), hidden.TmpfsOfAnEndedJob()),
    *(hidden.DyingCgroups(), hidden.Slab()),
)
_STALLED = (daemons.Stopped("runtime", "containerd"), memory.MemoryHigh())
_CROWD = ("nodes", _TOP)
ROUNDS = {
    each.name: each
    for each in (
        Round("volumes-and-tables", _POD_BY_POD, hangs.SECONDS, 38, commands=(_TOP, _WHY)),
        Round("kubelet-and-memory", _HIDDEN, 35, 20, commands=(_WHY,)),
        Round("runtime-and-slice", _STALLED, 40, 28, commands=(_WHY,)),
        Round("agent", (daemons.StarvedAgent(),), 40, 35, paced=False),
        Round("rollout", (daemons.FiftyPods("fifty-pods-in-turn", 1),), 0, commands=_CROWD),
        Round("crowd", (daemons.FiftyPods("fifty-pods", 50),), 0, commands=_CROWD),
    )
}
