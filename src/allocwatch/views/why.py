"""What held a pod up, as text to paste to its team. Only a harm or an incident accuses anyone."""

from collections.abc import Iterator

from allocwatch.model.felt import CAUSES
from allocwatch.model.inside import Evidence, evidence_of
from allocwatch.model.samples.conditions import by_part
from allocwatch.model.summary.happenings import overlapping, subject
from allocwatch.model.summary.lost_time import Blind, Hurt, Loss, LostTime, Neighbour
from allocwatch.model.summary.lost_time_tally import MIN_SECONDS
from allocwatch.model.summary.stories import stories
from allocwatch.model.thresholds import STARVED_AFTER
from allocwatch.views import advice, changes, incidents, slowdowns
from allocwatch.views.causes import WORDS
from allocwatch.views.conditions import (
    describe_faults,
    describe_pressures,
    describe_shortage,
    for_fault,
    for_pressure,
    for_shortage,
)
from allocwatch.views.evidence import inside
from allocwatch.views.harms import describe_harm, describe_outage, per_second
from allocwatch.views.names import listed, title, workload_title
from allocwatch.views.text import cores, plain
from allocwatch.views.times import between, duration, moment, same_day

_MAX_TOLD = 3
_MAX_LISTED = 5
_MIN_SHARE = 0.05
_MIN_STEAL_CORES = 0.05
_STALLS: dict[str, str] = {cause: WORDS[cause].slowed for cause in CAUSES} | {
    "cpu": "waiting for a CPU behind others",
    "self": "waiting behind its own threads",
    "disk": "waiting for a disk",
}
_BLIND: dict[Blind, str] = {
    "cpu": "who held the CPU",
    "throttled": "throttling",
    "memory": "memory reclaim",
    "disk": "disk stalls",
    "disk-latency": "whether its disk was slow, since that keeps no statistics",
    "async-io": "whether it waited, through io_uring or libaio, for its requests on a slow disk",
    "steal": "the hypervisor",
    "hung": "waits that had not ended, as on a hung volume",
    "cpu-queue": "a wait for a CPU that had not ended",
    "memory.high": "stalls above memory.high",
    "swap": "the time that it took to read its memory back from swap",
    "slab": "what fills the kernel's slab",
    "outages": "a kubelet or runtime that runs and does not answer",
    "shortages": "the kernel's shared tables",
    "volumes": "how full its volumes were",
    "faults": "the kernel's log",
    "losses": "stalls or kills that the agent had no room for",
}


def render(found: LostTime) -> str:
    count = f" ({found.pods_seen} pods)" if found.pods_seen > 1 else ""
    where = f" on {plain(found.node)}" if found.node else ""
    span = between(found.start, found.end)
    lines = [
        f"{plain(found.target)}{count}{where}, {span}: {verdict(found)}",
        *_kills(found),
        *_slowdowns(found),
        *_harms(found),
        *_hurt(found),
        *_node_troubles(found),
        *_own_doing(found),
        *_figures(found),
        *_unmeasured(found),
        *_changes(found),
    ]
    return "\n".join(lines)


def as_json(found: LostTime) -> dict[str, object]:
    return {"verdict": verdict(found), **changes.with_commands(found)}


def verdict(found: LostTime) -> str:
    kinds = {incident.kind for incident in found.incidents}
    reasons = [
        *(["it was OOM-killed"] if kinds - {"eviction"} else []),
        *(["it was evicted"] if "eviction" in kinds else []),
        *(f"it {slowdowns.predicate(spell)}" for spell in found.gravest_slowdowns[:1] if not kinds),
    ]
    labels = dict.fromkeys(WORDS[harm.cause].label for harm in found.harms)
    harms = " and ".join(each for each in labels if f"it was {each} " not in " ".join(reasons))
    sentences = [f"{', and '.join(reasons)}."] if reasons else []
    if harms:
        sentences.append(f"{'It' if reasons else 'it'} was {harms}.")
    if not (did := _deeds(found)):
        return " ".join(sentences) or _little(found)
    if kinds or labels:
        return " ".join([*sentences, f"It {did}."])
    return f"it {did}. For its own part, {' '.join(sentences) or _little(found)}"


def _deeds(found: LostTime) -> str:
    names = listed(list(dict.fromkeys(workload_title(each, each.pods) for each in found.hurt)))
    deeds = [f"hurt {names}"] if names else []
    if found.near_misses:
        deeds.append("nearly used up the memory")
    elif _stopped_early(found):
        deeds.append("was using up the memory")
    return " and ".join(deeds)


def _stopped_early(found: LostTime) -> list[Evidence]:
    """It was the suspect while memory fell, and nothing came of it."""
    if found.near_misses or any(each.cause == "memory" for each in found.hurt):
        return []
    return [each for each in _own_evidence(found) if each.subject == "memory"]


def _little(found: LostTime) -> str:
    if found.blip and found.outcome == "delayed":
        end = _when(found, found.blip.end)
        return f"it {slowdowns.predicate(found.blip)}, in one interval that ended at {end}."
    if found.outcome == "delayed":
        slower, how = slowdowns.times_slower(found.slowdown.factor), slowdowns.how(found.slowdown)
        return f"it ran {slower} on average, {how}, and lost {duration(found.lost_seconds)} in all."
    if found.outcome == "node-trouble":
        shortage = found.shortages or found.pressures
        kinds = {"an outage": found.outages, "a shortage": shortage, "a fault": found.faults}
        had = " and ".join(name for name, some in kinds.items() if some)
        return f"it lost no time that was measured, but the node had {had}."
    if found.outcome == "nothing":
        return "nothing on this node held it up."
    if large := [_STALLS[name] for name, loss in found.lost.items() if loss and loss.large]:
        return f"it spent time {' and '.join(large)}, but is not seen to be slowed by it."
    return "nothing that was measured held it up."


def _when(found: LostTime, time: float) -> str:
    return moment(time, dated=not same_day(found.start, time))


def _kills(found: LostTime) -> Iterator[str]:
    told = stories(found.incidents)
    for story in sorted(told[:_MAX_TOLD], key=lambda each: each.first.time):
        evidence = incidents.evidence_in(found.evidence, story)
        headline, *details = incidents.describe_story(story, evidence=evidence)
        # Changes with a figure come last.
        last = changes.todo(evidence.changes) if evidence else []
        yield f"{_when(found, story.first.time)} {headline}."
        yield from (f"  {line}" for line in details if line not in last)
    if more := sum(story.count for story in told[_MAX_TOLD:]):
        yield f"Kills or evictions that are not shown: {more}."


def _slowdowns(found: LostTime) -> Iterator[str]:
    spells = found.gravest_slowdowns
    for spell in spells[:_MAX_TOLD]:
        if spell is spells[0] and not found.incidents:
            span = f"from {_when(found, spell.start)} to {_when(found, spell.end)}"
            yield f"It was slowed {span}{', and that had not ended' * found.still_harms(spell)}."
        else:
            yield f"{_when(found, spell.start)} {slowdowns.describe_spells([spell])}"
        if spell is spells[0]:
            queued = "It was never idle, so work can have queued up and made its users wait longer."
            reasons = (queued * spell.slowdown.saturated, *map(changes.reason, spell.felt.changes))
            yield from (f"  {reason}" for reason in reasons if reason)
            for who in spell.blamed[:1] if not found.harms else ():
                evidence = evidence_of(found.evidence, who, who.cause, spell.start, spell.end)
                yield from (f"  {line}" for line in inside(evidence, named=True))
    if more := len(spells[_MAX_TOLD:]) + found.omitted["slowdowns"]:
        yield f"Lesser slowdowns that are not shown: {more}."


def _harms(found: LostTime) -> Iterator[str]:
    groups = [
        sorted(group, key=lambda harm: -harm.stalled * harm.length)
        for group in overlapping(found.harms, subject)
    ]
    groups.sort(key=lambda g: (not any(each.ongoing for each in g), -g[0].stalled * g[0].length))
    for harms in sorted(groups[:_MAX_TOLD], key=lambda group: group[0].start):
        worst = harms[0]
        told = describe_harm(harms, worst.disk, past=True)
        lead = f"For {duration(worst.length)}{',' if worst.hang else '; at its worst,'}"
        yield f"{_when(found, worst.start)} {lead} {told}"
        if again := sum(harm.victim.key == worst.victim.key for harm in harms[1:]):
            yield f"  Other times that this happened: {again}."
        end = worst.start + worst.length
        evidence = evidence_of(found.evidence, worst.culprit, worst.cause, worst.start, end)
        yield from (f"  {line}" for line in inside(evidence))
        if not (worst.changes or (evidence and evidence.changes)):
            yield f"  Do: {advice.for_harm(worst)}"
    if more := sum(map(len, groups[_MAX_TOLD:])) + found.omitted["harms"]:
        yield f"Lesser harms that are not shown: {more}."


def _hurt(found: LostTime) -> Iterator[str]:
    for each in found.hurt[:_MAX_LISTED]:
        yield f"{_when(found, each.time)} {workload_title(each, each.pods)} {_suffered(each)}."
    if more := len(found.hurt[_MAX_LISTED:]):
        yield f"Others that it hurt: {more}."


def _node_troubles(found: LostTime) -> Iterator[str]:
    told = [
        *((e.since, describe_outage(e, e.end, True), advice.for_outage(e)) for e in found.outages),
        *((e[0].time, describe_faults(e), for_fault(e[0])) for e in by_part(found.faults)),
        *((e.start, describe_shortage(e, past=True), for_shortage(e)) for e in found.shortages),
        *(
            (e.start, describe_pressures([e.condition], past=True), for_pressure(e.condition))
            for e in found.pressures
        ),
    ]
    for time, text, todo in sorted(told[:_MAX_LISTED]):
        yield f"{_when(found, time)} {text}"
        yield f"  Do: {todo}"
    if more := len(told[_MAX_LISTED:]):
        yield f"Other troubles of the node: {more}."


def _own_evidence(found: LostTime) -> list[Evidence]:
    """What no story of its own kills has told."""
    told = [incidents.evidence_in(found.evidence, story) for story in stories(found.incidents)]
    own = {pod.group for pod in found.pods}
    return [each for each in found.evidence if each.who.group in own and each not in told]


def _own_doing(found: LostTime) -> Iterator[str]:
    for near in found.near_misses[-_MAX_TOLD:]:
        yield f"{_when(found, near.end)} {' '.join(incidents.describe_near_miss(near))}"
    for each in _own_evidence(found)[-_MAX_TOLD:]:
        if each in _stopped_early(found):
            yield f"{_when(found, each.start)} Free memory was falling, and this is the suspect."
        yield from inside(each)


def _suffered(hurt: Hurt) -> str:
    if hurt.share is None:
        again = f" {hurt.times} times" * (hurt.times > 1)
        return f"was {hurt.how}{again} for memory, and this is the suspect"
    # A harm's factor is that of its worst interval.
    ran = "ran up to" if hurt.how == "harmed" else "ran"
    slower = f"{ran} {slowdowns.times_slower(hurt.factor)}" if hurt.factor else "was held up"
    how = WORDS[hurt.cause].label if hurt.how == "harmed" else "slowed"
    return (
        f"was {how} for {duration(hurt.seconds)} and {slower}; this caused {hurt.share:.0%} of that"
    )


def _figures(found: LostTime) -> Iterator[str]:
    if not found.seconds:
        yield "It did not run in any interval of that time."
        return
    used = f"In {duration(found.seconds)} it used {duration(found.cpu_seconds)} of CPU"
    if found.waited_seconds is not None:
        used += f" and waited {duration(found.waited_seconds)} for one"
    losses = [(s, loss) for s, loss in found.lost.items() if loss and loss.seconds >= MIN_SECONDS]
    yield used + (". Time lost, summed over threads:" if losses else ".")
    for stall, loss in sorted(losses, key=lambda each: -each[1].seconds):
        yield f"  {duration(loss.seconds)} {_STALLS[stall]}{_worst(found, stall, loss)}"
        if stall == "cpu" and (holders := _holders(found)):
            yield f"    Behind {holders}."
    if (found.steal or 0) >= _MIN_STEAL_CORES:
        yield f"The hypervisor took up to {cores(found.steal)} cores from the whole node."


def _worst(found: LostTime, stall: str, loss: Loss) -> str:
    """A hang has no worst rate: the interval in which it is found has all its time so far."""
    shown = stall != "hung" and (loss.large or loss.worst >= STARVED_AFTER)
    return f", at worst {per_second(loss.worst)} at {_when(found, loss.worst_at)}" * shown


def _holders(found: LostTime) -> str:
    named = [each for each in found.behind[:_MAX_LISTED] if each.share >= _MIN_SHARE]
    parts = [f"{_neighbour(each)} {each.share:.0%}" for each in named]
    rest = 1 - sum(each.share for each in named)
    return ", ".join(parts + ([f"others {rest:.0%}"] if parts and rest >= 0.005 else []))


def _neighbour(who: Neighbour) -> str:
    if who.replicas:
        return "its own replicas"
    return workload_title(who) if who.whole_workload else title(who)


def _unmeasured(found: LostTime) -> Iterator[str]:
    if not found.seconds:
        return
    if found.unseen:
        unseen = duration(found.unseen)
        yield f"For {unseen} of that time it did not run, or the agent did not measure."
    blind = [
        *map(_BLIND.__getitem__, found.unmeasured),
        "the network and slow file servers, CPU caches and GPUs",
    ]
    yield f"Not measured: {'; '.join(blind)}."


def _changes(found: LostTime) -> Iterator[str]:
    told = {line.strip() for line in _kills(found)}
    changed = {"memory": any(each.changes for each in found.evidence), "cpu": bool(found.changes)}
    for cause, each in {each.subject: each for each in _own_evidence(found)}.items():
        if not changed.get(cause) and (todo := f"Do: {advice.for_evidence(each)}") not in told:
            yield todo
    yield from changes.todo(found.changes)
    if found.outcome == "slowed" and not found.changes:
        yield f"Do: {slowdowns.what_to_do(found.gravest_slowdowns[0])}"
