"""Parts of `kubectl describe node`, or of a Node's YAML or JSON, as people paste them.

Indentation is often lost on the way, so sections are told by their titles alone.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from allocwatch.model.budgets.node import Condition, NodeEvent, Requested, Resources
from allocwatch.model.budgets.quantity import figure, resources
from allocwatch.model.errors import UserError

Sections = dict[str, list[str]]

_TITLE = re.compile(
    r"""[*"]{0,2}(Name|Roles?|[Ll]abels|[Aa]nnotations|CreationTimestamp|Taints|Unschedulable|Lease"""
    r"|[Cc]onditions|[Aa]ddresses|[Cc]apacity|[Aa]llocatable|System Info|PodCIDRs?|ProviderID"
    r"|ExternalID|Non-terminated Pods|Allocated resources|Events|daemonEndpoints|images|nodeInfo"
    r"""|metadata|spec|status(?=\W*$)|resources|requests|limits|Requests|Limits)[*"]{0,2}:\**(.*)"""
)
_RESOURCE = r"cpu|memory|ephemeral-storage|pods|pid|hugepages-\w+"
_ENTRY = re.compile(rf"""(?i)[-+*"\s]*({_RESOURCE})[*"]*(?:\s*:\**|\s)\s*(\S*)\s*(.*)""")
_CONDITION = re.compile(r"(\w+)\s+(True|False|Unknown)\b(?:.*[-+]\d{4}\s+\S+)?\s*(.*)")
_AGE = r"(?:\d[\dsmhdy]*|<\w+>)(?: \(x\d+ over \S+\))?"
#: As `kubectl describe` prints one, as `kubectl get events` does, and as anything else might.
_EVENTS = tuple(
    re.compile(rf"{before}(?P<type>Normal|Warning)\s+(?P<reason>[A-Z]\w+)\s+{after}(?P<message>.*)")
    for before, after in (
        ("", rf"(?P<age>{_AGE})\s+[^\s,]+(?:, \S+)?\s+"),
        (rf"(?:\S+\s+)??(?P<age>{_AGE})\s+", r"\S+/\S+\s+"),
        (r"(?P<age>)(?:.*?\s)?", r"(?:kubelet, \S+\s+)?"),
    )
)
_MAX_LINE = 2000


class Pasted(NamedTuple):
    name: str | None
    labels: dict[str, str]
    capacity: dict[str, str]
    allocatable: dict[str, str]
    kubelet_version: str | None
    runtime_version: str | None
    conditions: list[Condition]
    events: list[NodeEvent]
    requested: Requested | None
    os_image: str | None
    text: str


def read_paste(text: str, name: str) -> list[Pasted]:
    return [_pasted(sections, name) for sections in _nodes(text)]


def _lines(text: str) -> Iterator[str]:
    for whole in text.splitlines():
        line = whole[:_MAX_LINE].lstrip(">{ \t").rstrip()
        if re.match(r'"?(?i:capacity|allocatable)"?:.*\w"?:', line.partition("#")[0]):
            # A chat or a web form has joined the lines.
            yield from re.split(
                rf'[\s,{{]+(?="?(?:{_RESOURCE}|(?i:allocatable|capacity)|System Info)"?:)', line
            )
        elif not line.startswith("#"):
            yield line


def _nodes(text: str) -> list[Sections]:
    section: list[str] = []
    nodes: list[Sections] = [{"": section}]
    for line in _lines(text):
        if match := _TITLE.fullmatch(line):
            title = match[1].lower()
            again = title in nodes[-1] and title in ("name", "capacity", "allocatable", "metadata")
            if again or (title == "name" and nodes[-1].keys() & {"capacity", "allocatable"}):
                nodes.append({})
            section = nodes[-1].setdefault(title, [])
            line = match[2].strip()
        section.append(line)
    return nodes


def _quantities(lines: list[str], where: str) -> dict[str, str]:
    found: dict[str, str] = {}
    # Prose ends the section: what follows it may be a pod's figures.
    inside = takewhile(lambda line: not re.match(r"(?:[A-Za-z']+,? ){2}[A-Za-z]", line), lines[1:])
    for entry in filter(None, map(_ENTRY.fullmatch, inside)):
        key, value, remark = entry.groups()
        key = key if key.startswith("hugepages-") else key.lower()
        if ":" not in entry[0] and (not value[:1].isdigit() or "%)" in remark):
            continue
        if key in found:
            raise UserError(f"{where} has {key} twice. Is a title, such as Allocatable:, missing?")
        # `16 Gi` and `1 024` are slips to refuse, where anything else after a value is a remark.
        split = re.match(r"(?i)([kmgtp]i?b?|\d+\w*)(\s|$)", remark)
        found[key] = f"{value} {split[1]}" if split else value.partition("#")[0].strip("\"',*`}")
    return found


def _pasted(sections: Sections, name: str) -> Pasted:
    everything = [line for lines in sections.values() for line in lines]

    def value(key: str, lines: list[str]) -> str | None:
        found = (re.match(rf'"?(?:{key})"?:\s*"?([^\s",]+)', line) for line in lines)
        return next((match[1] for match in found if match), None)

    labels = (re.match(r'"?([^\s=:"]+)"?[=:] ?"?([^\s",]*)', x) for x in sections.get("labels", ()))
    named = "".join(sections.get("name", [""])[0].split()[:1])
    metadata = [
        x for title in ("metadata", "labels", "annotations") for x in sections.get(title, ())
    ]
    # A pod has a name and conditions too.
    pod = not sections.keys() & {"capacity", "allocatable"} and any(
        re.match(
            r'(?i)"?(namespace"?: *"?\w|kind\W+Pod\b|phase"?:|(reason|status)\W+(Evic|Fail))', x
        )
        for x in everything
    )
    return Pasted(
        name=None if pod else named or value("name", metadata) or value("Hostname", everything),
        labels={match[1]: match[2] for match in labels if match},
        capacity=_quantities(sections.get("capacity", []), f"{name}: Capacity"),
        allocatable=_quantities(sections.get("allocatable", []), f"{name}: Allocatable"),
        kubelet_version=value("Kubelet Version|kubeletVersion", everything),
        runtime_version=value("Container Runtime Version|containerRuntimeVersion", everything),
        conditions=[] if pod else list(_conditions(everything)),
        events=list(_events(everything)),
        requested=_requested(sections),
        os_image=value("OS Image|osImage", everything),
        text="\n".join(everything),
    )


def _conditions(lines: list[str]) -> Iterator[Condition]:
    fields: dict[str, str] = {}
    for line in lines:
        if row := _CONDITION.fullmatch(line):
            # A pod has a Ready condition too, but kubectl prints nothing after its status.
            if row[1] == "Ready" and line.endswith(row[2]):
                continue
            yield Condition(*row.groups())
        elif field := re.fullmatch(r'(- )?"?(\w+)"?: *(.*)', line):
            fields = {} if field[1] else fields
            fields[field[2]] = field[3].strip("\"', ")
            if {"type", "status"} <= fields.keys():
                yield Condition(fields["type"], fields["status"], fields.get("message", ""))
                fields = {}


def _events(lines: list[str]) -> Iterator[NodeEvent]:
    for number, line in enumerate(lines):
        if row := next(filter(None, (each.fullmatch(line) for each in _EVENTS)), None):
            yield NodeEvent(row["reason"], row["age"], row["message"], row["type"] == "Warning")
        elif reason := re.match(
            r'"?reason"?: *"?(SystemOOM|OOMKilling|EvictionThresholdMet)', line
        ):
            # As an object, whose message may be anywhere near.
            near = sorted(range(max(0, number - 9), len(lines))[:19], key=lambda n: abs(n - number))
            said = (re.match(r'"?(?:message|note)"?: *(.*)', lines[n]) for n in near)
            yield NodeEvent(reason[1], "", next((x[1].strip("\"', ") for x in said if x), ""), True)


def _requested(sections: Sections) -> Requested | None:
    share = r"\s+(\S+)\s+\(-?\d+%\)"
    totals = (re.match(rf"(\S+){share}", line) for line in sections.get("allocated resources", ()))
    total = resources({row[1]: row[2] for row in totals if row}, "Allocated resources")
    # Before 1.11 kubectl printed one row: CPU requests and limits, and then memory's.
    for line in sections.get("allocated resources", ()):
        if row := re.fullmatch(share * 4, f" {line}"):
            total = resources({"cpu": row[1], "memory": row[3]}, "Allocated resources")
    table = sections.get("non-terminated pods")
    if table is None:
        return None if total == Resources() else Requested(total, Resources())
    rows = [row for line in table if (row := re.match(rf"(\S+)\s+(\S+){share * 4}", line))]
    stated = re.match(r"\((\d{1,6}) in total\)", table[0])
    count = int(stated[1]) if stated else len(rows)
    if count != len(rows):
        return Requested(total, Resources(), count)

    def summed(chosen: list[re.Match[str]]) -> Resources:
        cpu = sum(figure("cpu", row[3], f"Pod {row[2]}") for row in chosen)
        memory = sum(figure("memory", row[5], f"Pod {row[2]}") for row in chosen)
        # The table has no column for storage, but none of a total of 0 is kube-system's.
        return Resources(round(cpu, 3), int(memory), 0 if total.ephemeral_storage == 0 else None)

    system = summed([row for row in rows if row[1] == "kube-system"])
    return Requested(summed(rows) if total == Resources() else total, system, count)
