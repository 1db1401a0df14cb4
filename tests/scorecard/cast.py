"""The pods and daemons of one seed: their names, sizes and requests."""

import random
from dataclasses import dataclass, field

# No name hints at a role, and none recurs within a seed.
NAMESPACES = ("shop", "batch", "search", "billing", "media", "analytics")
POD_NAMES = (
    *("checkout", "catalog", "ledger", "render", "indexer", "mailer", "gateway", "ranker"),
    *("export", "thumbs", "session", "pricing", "crawler", "reports", "notify", "geocode"),
)
DAEMON_NAMES = ("logshipper", "avscan", "inventory", "backupd", "auditor", "telemetry")


@dataclass(frozen=True)
class Actor:
    """A pod, a Deployment if it has `replicas`, or a daemon if it has no namespace."""

    name: str
    namespace: str | None = None
    millicores: int = 0
    mebibytes: int = 0
    limits: dict | None = None
    replicas: int = 0
    #: More fields of a pod's spec. Its `volumes` are added to the usual ones.
    spec: dict = field(default_factory=dict)
    #: The node's folder that a pod has at /data, through a claim of its own name.
    claim: str | None = None
    #: A daemon's.
    slice: str = "system.slice"

    @property
    def requests(self):
        return self.millicores and {"cpu": f"{self.millicores}m", "memory": f"{self.mebibytes}Mi"}

    @property
    def title(self):
        """As scoring.title writes it."""
        if self.namespace is None:
            return f"{self.name}.service"
        return f"{self.namespace}/{'Deployment/' if self.replicas else ''}{self.name}"


def names(dice):
    """Those of the pods, and those of the daemons."""
    return (iter(dice.sample(each, len(each))) for each in (POD_NAMES, DAEMON_NAMES))


def cast(seed):
    """The actor of each role. The requests fit the TIGHT kubelet's Allocatable beside the agent."""
    dice = random.Random(seed)
    pods, daemons = names(dice)

    def pod(millicores, mebibytes, **options):
        return Actor(next(pods), dice.choice(NAMESPACES), millicores, mebibytes, **options)

    return {
        "web": pod(200, 16),
        "database": pod(40, 112),
        "neighbour": pod(20, 16),
        "hogs": pod(dice.choice((120, 130, 140)), 8, replicas=3),
        "steady": pod(20, dice.choice((64, 96, 128))),
        "scanner": pod(50, 176),
        "grower": pod(20, dice.choice((16, 32))),
        "leaker": pod(20, dice.choice((16, 32))),
        "reader": pod(40, 16),
        "writer": pod(40, 16),
        "limited": pod(20, 16, limits={"cpu": f"{dice.choice((100, 150))}m", "memory": "24Mi"}),
        "busy daemon": Actor(next(daemons)),
        "leaky daemon": Actor(next(daemons)),
        "helper": pod(0, 0),
    }
