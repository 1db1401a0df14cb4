"""The kubelet of the mishaps, and their pods and daemons."""

import random
from itertools import cycle

from tests.scorecard.cast import NAMESPACES, Actor, names
from tests.testbed.kubelet import SELF_SIGNED, TIGHT, Kubelet

POD_PIDS, SOFT_FREE = 5400, 4 * 2**30
#: The kernel counts inotify by user. The search for its holders reads all of that user's files.
USER = 1000
KUBELET = Kubelet(
    TIGHT.config
    | SELF_SIGNED
    | {
        "kubeReservedCgroup": "/kube.slice",
        "podPidsLimit": POD_PIDS,
        # This taints the node at once, and evicts nobody in that time.
        "evictionSoft": {"nodefs.available": str(SOFT_FREE)},
        "evictionSoftGracePeriod": {"nodefs.available": "1h"},
        "evictionPressureTransitionPeriod": "1s",
    },
    slice="kube.slice",
)


def cast(seed):
    dice = random.Random(f"{seed} mishaps")
    pods, daemons = names(dice)
    # A name comes again only in another round.
    daemons = cycle(daemons)

    def pod(millicores=50, mebibytes=32, *, claim=None, **spec):
        name, namespace = next(pods), dice.choice(NAMESPACES)
        return Actor(name, namespace, millicores, mebibytes, spec=spec, claim=claim)

    def mounting(name):
        return pod(volumes=[{"name": name, "hostPath": {"path": f"/{name}"}}])

    return {
        **{name: mounting(name) for name in ("frozen", "thawed", "share", "bucket")},
        **{
            name: pod(securityContext={"runAsUser": USER})
            for name in ("instances", "watches", "files")
        },
        "threads": pod(mebibytes=192),
        "flows": pod(hostNetwork=False),
        **{name: pod(claim=f"/{name}") for name in ("space", "inodes")},
        "spiller": pod(volumes=[{"name": "scratch", "emptyDir": {}}]),
        # With the agent's, its request is nearly all of Allocatable.
        "hog": pod(890),
        **{name: Actor(next(daemons)) for name in ("fuse server", "failing", "swapper", "busy")},
        "leaker": Actor(next(daemons), slice="kube.slice"),
        **{name: Actor(next(daemons)) for name in ("job", "timer", "sender")},
    }
