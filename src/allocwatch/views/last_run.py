"""How the last agent on a node ended, in words."""

from allocwatch.model.report import Headroom
from allocwatch.model.summary.ending import Ending
from allocwatch.views.names import title
from allocwatch.views.text import plain, size
from allocwatch.views.times import duration, stamp
from allocwatch.views.verdict import verdict

_BEFORE = {
    "eviction": " before eviction",
    "kubepods_limit": " under the pods' limit",
    "machine": "",
}


def memory_left(headroom: Headroom) -> str | None:
    first = headroom.first
    return f"{size(headroom.least)} of memory was left{_BEFORE[first]}" if first else None


def describe(ending: Ending, node: str | None) -> str:
    node = plain(node or "This node")
    booted = f"{node} rebooted at {stamp(ending.booted or 0)}"
    opening = {
        "stopped": "The last agent was stopped in good order.",
        "killed": "The last agent was killed or crashed; the node did not reboot.",
        "reboot": f"{booted}, after its agent had been stopped in good order.",
        "reset": f"{booted} without stopping its agent, as after a panic, a reset or a power cut.",
    }[ending.how]
    if not (report := ending.report):
        return opening if ending.how == "stopped" else f"{opening} It left no last verdict."
    last = f"The last sample is from {stamp(report.time)}"
    if ending.booted and ending.booted >= report.time:
        last += f", {duration(ending.booted - report.time)} before the boot"
    facts = [*filter(None, [memory_left(report.machine.headroom)])]
    if grower := ending.grower:
        facts.append(f"{title(grower)} had grown by {size(grower.bytes)} within 5 min")
    last += f": {' and '.join(facts)}." if facts else "."
    return f"{opening} {last} Its verdict: {verdict(report)}"
