"""What people paste beside a Node: `kubectl top`, `free`, a pod's status, the kernel's log."""

import re
from collections.abc import Iterator

from allocwatch.inputs.cgroup_mentions import kills
from allocwatch.model.advice.logged_kills import stories
from allocwatch.model.budgets import messages
from allocwatch.model.budgets.flags import MENTION
from allocwatch.model.budgets.node import Clues, Free, TopRow
from allocwatch.model.budgets.quantity import figure

_TOP_NODE = re.compile(
    r"(?m)^[>| \t]*+(\S{1,253})[ \t|]+"
    r"(?:(\d{1,9}m?)[ \t|]+\d+%[ \t|]+(\d{1,12}[KMG]i)[ \t|]+(\d{1,6})%"
    r"|(?:<unknown>[ \t|]+){3}<unknown>)"
)
_TOP_POD = re.compile(r"(?m)^[> \t]*+(?:\S++[ \t]++){1,3}\d+m[ \t]+(\d{1,9})Mi[ \t]*$")
_SIZE = r"(\d{1,15}(?:[.,]\d{1,3})?)([BKMGT]?)i?"
_FREE = re.compile(rf"(?m)^[> \t]*+Mem:((?:[ \t]++{_SIZE}){{6}})")
#: A command at a prompt, or the head of a table.
_SECTION = re.compile(
    r"(?m)^[> \t]*+(?:(?:\[.{1,80}?]|\S{0,80}?)[$#%\u276f] +(?:sudo )?"
    r"((?:kubectl|oc|k|df|du|cat|top|ps|docker|crictl|systemctl|systemd-cg\w+|lscpu|vmstat)\b.*)"
    r"|((?:[A-Z][\w%()/-]*+ {1,80}+){2,12}(?:[A-Z][A-Z%()/+-]++|Mounted on))[ \t]*$)"
)
_READ = re.compile(
    r"describe|\btop +(no|po)|get +(ev|\S+ .*-o ?(json|yaml))|CPU\(cores|REASON|meminfo"
)
_MOST = 5


def read_clues(text: str) -> Clues:
    top = tuple(
        TopRow(name)
        if not share
        else TopRow(name, figure("cpu", cpu, name), int(figure("memory", memory, name)), int(share))
        for name, cpu, memory, share in _TOP_NODE.findall(text)
    )
    return Clues(
        messages=messages.find(text),
        top=top,
        top_pods=sum(map(int, _TOP_POD.findall(text))) << 20,
        free=tuple(each for each in _free(text) if each.total),
        kills=tuple(_kills(text)),
        unread=tuple(dict.fromkeys(_unread(text))),
        has_settings=MENTION.search(text) is not None,
    )


def _free(text: str) -> Iterator[Free]:
    for row in _FREE.finditer(text):
        sizes, above = re.findall(_SIZE, row[1]), text[max(0, row.start() - 300) : row.start()]
        total, used, free, _, fifth, sixth = (
            float(number.replace(",", ".")) * 1024 ** "BKMGT".index(unit or "B")
            for number, unit in sizes
        )
        asked = re.findall(r"(?m)\bfree(?: +-\w*?([bkmg])\w*)?[ \t]*$", above)
        unit = 1 if sizes[0][1] else 1024 ** "bkmg".index(asked[-1] or "k") if asked else None
        # Before procps 3.3.10 the last two were buffers and cached, and `used` had both in it.
        if "buffers" in above[-120:]:
            yield Free(unit, total, used - fifth - sixth, free, fifth + sixth)
        else:
            yield Free(unit, total, used, free, fifth, sixth)
    kib = {name: int(size) for name, size in re.findall(r"\b(\w+): +(\d{1,15}) kB", text)}
    if {"MemTotal", "MemFree", "Cached"} <= kib.keys():
        total, free = kib["MemTotal"], kib["MemFree"]
        cache = sum(kib.get(name, 0) for name in ("Cached", "Buffers", "SReclaimable"))
        used = total - free - cache
        yield Free(1024, total, used, free, cache, kib.get("MemAvailable"), "/proc/meminfo")


def _kills(text: str) -> Iterator[str]:
    # An Event that names its victim and no more is told with the other Events.
    found = [each for each in kills(text) if each.scope or each.path or each.held]
    for each, (owner, *rest) in zip(found[:_MOST], stories(found), strict=False):
        parts = [*rest, f"it ran in {owner}" if each.role else owner]
        yield f"In the kernel's log, {'; '.join(parts)}."
    if found[_MOST:]:
        yield f"The log has {len(found) - _MOST} more kills: `allocwatch whois -` tells them all."


def _unread(text: str) -> Iterator[str]:
    after_command = False
    for found in _SECTION.finditer(text):
        title = " ".join(found[found.lastindex or 0].split())[:60]
        if not (_READ.search(found[0]) or (after_command and not found[1])):
            yield f"`{title}`"
        after_command = bool(found[1]) and not _READ.search(found[0])
