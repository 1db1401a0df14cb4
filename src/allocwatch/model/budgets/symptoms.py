"""What a Node's Conditions and Events, and whatever was pasted with them, say."""

import shlex
from collections.abc import Iterator

from allocwatch.model.budgets import messages, usage
from allocwatch.model.budgets.allocatable import less
from allocwatch.model.budgets.node import Condition, NodeInfo, NodeObject, Resources

_LINGERS = "It stays set for 5 minutes after the cause has gone."
_CONDITIONS = {
    "MemoryPressure": f"memory.available is past a threshold, so the kubelet evicts. {_LINGERS}",
    "DiskPressure": (
        "free space or inodes are past a threshold, so the kubelet evicts and admits no pod. By "
        "default that is 15% free where the images are, and 10% elsewhere. It goes by the whole "
        f"filesystem, not by Allocatable. {_LINGERS}"
    ),
    "PIDPressure": f"pid.available is past a threshold, so the kubelet evicts. {_LINGERS}",
}
_EVENTS = {
    "SystemOOM": "The kernel killed a process because the node ran out of memory",
    "OOMKilling": "The kernel killed a process for lack of memory",
    "EvictionThresholdMet": "An eviction threshold was passed",
    "Evicted": "A pod was evicted",
    "NodeHasInsufficientMemory": "The node came under MemoryPressure",
    "NodeHasDiskPressure": "The node came under DiskPressure",
    "NodeHasInsufficientPID": "The node came under PIDPressure",
    "FreeDiskSpaceFailed": "Removing unused images did not free enough disk",
    "ImageGCFailed": "Removing unused images failed",
    "FailedNodeAllocatableEnforcement": "The kubelet could not write its limits to a cgroup",
}
#: Every restart leaves these, so they are told only beside another symptom.
_AFTERMATH = {"NodeNotReady": "The node went NotReady", "Rebooted": "The node rebooted"}
#: Warnings that a healthy kubelet gives as it starts, and those that `messages` explains.
_NO_NEWS = ("InvalidDiskCapacity", "CgroupV1", "FailedScheduling")


def is_unhealthy(condition: Condition) -> bool:
    if condition.type == "Ready":
        return str(condition.status) != "True"
    return condition.type in _CONDITIONS and str(condition.status) == "True"


def symptoms(node: NodeObject | None, info: NodeInfo | None = None) -> Iterator[str]:
    """As sentences: the present first, then the last Event of each kind, and what else was pasted.

    `info` adds what the other options tell of the node.
    """
    if node is None:
        return
    clues, capacity = node.clues, info.capacity if info else node.capacity
    if node.conditions or any(each.reason in _EVENTS for each in node.events):
        yield from _conditions(node)
        yield from _events(node, info)
    pressed = {"MemoryPressure", "NodeHasInsufficientMemory"} & _signs(node)
    if pressed and node.requested:
        yield (
            "The requests under Allocated resources are not use. The Conditions and Events go by "
            "the memory that pods and daemons really hold, which can be far more."
        )
    yield from messages.meanings(clues.messages, capacity)
    yield from clues.kills
    yield from usage.of_top(node, capacity)
    yield from usage.of_free(node, capacity)


def passed_over(node: NodeObject | None, settings_given: bool) -> Iterator[str]:
    """What was pasted, and has no part in the answer."""
    known = (*_EVENTS, *_AFTERMATH, *_NO_NEWS)
    events = node.events if node else ()
    if others := dict.fromkeys(x.reason for x in events if x.warning and x.reason not in known):
        yield f"allocwatch draws nothing from these warning Events: {', '.join(others)[:300]}."
    if node and node.clues.unread:
        yield f"These parts of the paste were not read: {'; '.join(node.clues.unread[:10])}."
    if node and node.clues.has_settings and not settings_given:
        yield "The paste also has settings of the kubelet. Give it as --kubelet-config too."


def _signs(node: NodeObject) -> set[str]:
    return {*(each.reason for each in node.events), *(each.type for each in node.conditions)}


def _conditions(node: NodeObject) -> Iterator[str]:
    for each in node.conditions:
        if each.type in _CONDITIONS:
            yield f"The Node reports {each.type}: {_CONDITIONS[each.type]}"
        elif each.status == "Unknown":
            yield (
                "The Node is NotReady, because its kubelet stopped reporting. It is down, cut off, "
                "or starved of memory or CPU, and the figures here are the last that it sent."
            )
        else:
            yield f"The Node is NotReady: {each.message[:300].rstrip('.') or 'no reason is given'}."


def _events(node: NodeObject, info: NodeInfo | None) -> Iterator[str]:
    for reason, meaning in (_EVENTS | _AFTERMATH).items():
        if found := [each for each in node.events if each.reason == reason]:
            count = f"{len(found)} {reason} Events, the last" if found[1:] else f"Event {reason}"
            last = found[-1]
            age = f"{'' if found[1:] else ','} at age {last.age}" if last.age else ""
            why = f" {_not_evicted(node, info)}" if reason == "SystemOOM" else ""
            yield f"{meaning} ({count}{age}): {last.message[:300].rstrip('.')}.{why}"


def _not_evicted(node: NodeObject, info: NodeInfo | None) -> str:
    """Why the kernel had to kill, when the kubelet is there to evict first."""
    quick = (
        "The kubelet looks every 10 s, so memory that goes faster than that runs out first. A "
        "larger threshold and larger reservations give it time."
    )
    acted = {"EvictionThresholdMet", "Evicted", "NodeHasInsufficientMemory", "MemoryPressure"}
    if acted & _signs(node):
        return f"The kubelet saw pressure too, but did not evict in time. {quick}"
    lead = "No MemoryPressure or eviction is shown with it"
    hard = info.eviction.memory if info else None
    held = less(node.capacity, node.allocatable, Resources(0, node.hugepages, 0, 0)).memory
    if hard:
        return f"{lead}, although there is a memory.available threshold. {quick}"
    if hard == 0 or held == 0:
        return (
            f"{lead}, because this node has no hard memory.available threshold, so the kubelet "
            "never evicts for memory. Add one to evictionHard."
        )
    path = shlex.quote(f"/api/v1/nodes/{node.name or 'NODE'}/proxy/configz")
    return (
        f"{lead}, so the kubelet may have no memory.available threshold: k3s and RKE2 set none, "
        f"and an evictionHard without it drops the default. Check with `kubectl get --raw {path} "
        f"| jq .kubeletconfig.evictionHard`. If it has one, it came too late. {quick}"
    )
