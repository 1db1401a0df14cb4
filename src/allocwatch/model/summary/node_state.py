"""One node's row of `nodes`, read off its metrics. Agents and Prometheus give the same ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from allocwatch.model.report import CAUSES
from allocwatch.model.totals.episodes import POOLS

#: The gravest first. An agent is often silent because its node is in trouble.
Verdict = Literal[
    "outage", "harm", "killed", "low-memory", "silent", "no-agent", "over", "unknown", "ok"
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
CLOCK = "last_sample_timestamp_seconds"
#: Without their prefix.
METRICS = (
    CLOCK,
    "node_outage",
    "consumer_harm_ratio",
    "consumer_cpu_starved_ratio",
    "consumer_last_kill_timestamp_seconds",
    "node_memory_headroom_bytes",
    "node_memory_capacity_bytes",
    "node_memory_left_seconds",
    "node_memory_suspect_bytes",
    "slice_cpu_overrun_cores",
    "slice_memory_overrun_bytes",
    "slice_storage_overrun_bytes",
    "slice_tasks_overrun",
    "audit_finding",
)
_OVERRUNS = dict(zip(("cpu", "memory", "ephemeral-storage", "pid"), METRICS[9:13], strict=True))
#: An agent that has not measured for this long no longer speaks for the present.
_STALE_SECONDS = 120
_LOW_HEADROOM = 0.05
_OWN_LIMITS = ("container", "pod")


class Reading(NamedTuple):
    metric: str
    labels: Mapping[str, str]
    value: float


class NodeHarm(Struct, frozen=True, kw_only=True):
    victim: str
    cause: str
    stalled: float
    critical: bool
    culprit: str | None


class Kill(Struct, frozen=True, kw_only=True):
    victim: str
    kind: str
    scope: str | None
    time: float


class NodeState(Struct, frozen=True, kw_only=True):
    """Also the JSON of `nodes`."""

    node: str
    verdict: Verdict
    #: Why a node is `silent` or has `no-agent`.
    reason: str | None = None
    #: The state of the kubelet or the runtime, by role.
    outages: dict[str, str] = {}
    harms: tuple[NodeHarm, ...] = ()
    #: Each victim's latest of the last ten minutes, the gravest first.
    kills: tuple[Kill, ...] = ()
    #: The least of the memory headrooms, how long it lasts if it is falling, and who fills it.
    headroom: float | None = None
    seconds_left: float | None = None
    memory_suspect: str | None = None
    #: By "pods" or "daemons", and then by resource.
    overruns: dict[str, dict[str, float]] = {}
    #: The ids of the audit's warnings and worse.
    warnings: tuple[str, ...] = ()


def worst_first(states: Iterable[NodeState]) -> list[NodeState]:
    def rank(state: NodeState) -> tuple[object, ...]:
        harm = state.harms[0] if state.harms else None
        return (
            VERDICTS.index(state.verdict),
            (not harm.critical, -harm.stalled) if harm else (True, 0),
            -len(state.kills),
            state.headroom if state.headroom is not None else float("inf"),
            state.node,
        )

    return sorted(states, key=rank)


def node_state(node: str, readings: Iterable[Reading], now: float) -> NodeState:
    """`now` is when they were read, by the node's clock if that is known."""
    of: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        of[reading.metric].append(reading)
    if not of[CLOCK]:
        return NodeState(node=node, verdict="silent", reason="it gives no allocwatch metrics")
    if (age := now - max(each.value for each in of[CLOCK])) > _STALE_SECONDS:
        return NodeState(node=node, verdict="silent", reason=f"it last measured {age:.0f} s ago")

    def least(metric: str) -> float | None:
        return min((each.value for each in of[metric]), default=None)

    outages = {r.labels.get("role", ""): r.labels.get("state", "") for r in of["node_outage"]}
    # The first release has only the second of these.
    harms = _harms(of["consumer_harm_ratio"] or of["consumer_cpu_starved_ratio"])
    kills, overruns = _kills(of["consumer_last_kill_timestamp_seconds"]), _overruns(of)
    headroom, seconds_left = least("node_memory_headroom_bytes"), least("node_memory_left_seconds")
    low = headroom is not None and headroom < _LOW_HEADROOM * (
        least("node_memory_capacity_bytes") or 0
    )
    holds: dict[Verdict, object] = {
        "outage": set(outages.values()) - {"restarted"},
        "harm": harms,
        "killed": any(kill.scope not in _OWN_LIMITS for kill in kills),
        "low-memory": low or seconds_left is not None,
        "over": overruns,
        "unknown": not any(of[metric] for metric in _OVERRUNS.values()),
    }
    findings = (r.labels for r in of["audit_finding"] if r.labels.get("severity") != "info")
    return NodeState(
        node=node,
        verdict=next((verdict for verdict, it_does in holds.items() if it_does), "ok"),
        outages=outages,
        harms=harms,
        kills=kills,
        headroom=headroom,
        seconds_left=seconds_left,
        memory_suspect=next(
            (r.labels.get("suspect") for r in of["node_memory_suspect_bytes"]), None
        ),
        overruns=overruns,
        warnings=tuple(sorted({labels.get("id", "") for labels in findings})),
    )


def _who(labels: Mapping[str, str]) -> str:
    return "/".join(filter(None, (labels.get("consumer_namespace"), labels.get("consumer"))))


def _harms(readings: Iterable[Reading]) -> tuple[NodeHarm, ...]:
    harms = {
        NodeHarm(
            victim=_who(labels),
            cause=cause,
            stalled=value,
            critical=labels.get("critical") == "true",
            culprit=labels.get("culprit") or None,
        )
        for _, labels, value in readings
        if (cause := labels.get("cause", "cpu")) in CAUSES
    }
    return tuple(sorted(harms, key=lambda harm: (not harm.critical, -harm.stalled, harm.victim)))


def _kills(readings: Iterable[Reading]) -> tuple[Kill, ...]:
    kills = {
        Kill(victim=_who(each), kind=each.get("kind", ""), scope=each.get("scope") or None, time=at)
        for _, each, at in readings
    }
    return tuple(sorted(kills, key=lambda k: (k.scope in _OWN_LIMITS, -k.time, k.victim)))


def _overruns(of: Mapping[str, list[Reading]]) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for pool in POOLS:
        for resource, metric in _OVERRUNS.items():
            by_slice = {each.labels.get("slice"): each.value for each in of[metric]}
            names = ("kubepods",) if pool == "pods" else ("kube", "system")
            # Hardly anyone reserves PIDs, so daemons are nearly always over on those.
            if (pool, resource) == ("daemons", "pid"):
                continue
            if overrun := sum(by_slice.get(name, 0) for name in names):
                found.setdefault(pool, {})[resource] = overrun
    return found
