"""What to do about an outage, a harm or a kill. A daemon has no spec, and a pod no unit."""

import shlex

from allocwatch.model.felt import Cause
from allocwatch.model.inside import Evidence
from allocwatch.model.report import Culprit, Harm
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import MemorySuspect
from allocwatch.model.samples.sample import Outage
from allocwatch.views import changes
from allocwatch.views.causes import WORDS
from allocwatch.views.conditions import for_hang
from allocwatch.views.hidden_memory import for_hidden
from allocwatch.views.names import title, workload_title

FOR_MEMORY_NODE = (
    "the task that asked was confined to that NUMA node. See who fills it with `numastat -m` and "
    "`numastat -p`, and check the kubelet's reservedMemory."
)
_FOR_KERNEL = "no unit or pod holds this: look at the kernel's threads, and at `slabtop`."


def for_cause(cause: Cause, culprit: ConsumerId | None) -> str:
    words = WORDS[cause]
    if culprit is None or not words.for_pod:
        return words.advice
    if isinstance(culprit, Culprit | MemorySuspect) and culprit.hidden:
        return for_hidden(culprit.hidden)
    if culprit.kind not in ("pod", "daemon"):
        return _FOR_KERNEL
    by_slice = {"kubepods": words.for_pod, "kube": words.for_kube, "system": words.for_daemon}
    return by_slice[culprit.slice].format(workload_title(culprit))


def for_evidence(found: Evidence) -> str:
    return for_hidden(found.hidden) if found.hidden else for_cause(found.subject, found.who)


def for_memory(suspect: Culprit | MemorySuspect | None, evidence: Evidence | None) -> list[str]:
    """Lines, with a figure and a command where its healthy level is known."""
    return changes.todo(evidence.changes if evidence else ()) or [
        f"Do: {for_cause('memory', suspect)}"
    ]


def for_harm(harm: Harm) -> str:
    if harm.hang:
        return for_hang(harm.hang)
    if told := changes.in_words(harm.changes):
        return told
    if harm.culprit:
        return for_cause(harm.cause, harm.culprit)
    return WORDS[harm.cause].advice_for(harm.at)


def for_own_limit(who: ConsumerId) -> str:
    limit = "the memory limit" if who.kind == "pod" else "MemoryMax= in the unit"
    return f"raise {limit} of {title(who)}, or fix its leak."


def for_storage(who: ConsumerId) -> str:
    return (
        f"give {title(who)} an ephemeral-storage request and limit that match its use, or move "
        "its data to a persistent volume."
    )


def for_outage(outage: Outage) -> str:
    unit = outage.name if outage.name.endswith(".service") and outage.name.isprintable() else ""
    if outage.sign == "stopped":
        return "find out who stopped it, and then send it SIGCONT, thaw its unit, or restart it."
    return for_daemon_out(outage.role, outage.state, unit)


def for_daemon_out(role: str, state: str, unit: str = "") -> str:
    log = f"`journalctl -u {shlex.quote(unit)}`" if unit else f"the {role}'s log"
    if state == "hung":
        return f"read {log} on the node, look for a hung mount, and then restart it."
    planned = "if nobody meant to restart it, " if state == "restarted" else ""
    return f"{planned}read {log} on the node for why it stopped."
