"""The result of `audit`, as text."""

import re

from allocwatch.model.audit import Audit
from allocwatch.model.audit.reserved_cgroups import Standing
from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.budgets.quantity import spell
from allocwatch.views.columns import columns
from allocwatch.views.explain import wrapped
from allocwatch.views.text import UNKNOWN, plain, size


def _standing(each: Standing) -> tuple[str, ...]:
    amounts = (f"{name}={spell(name, v)}" for name in RESOURCES if (v := each.reserved.of(name)))
    exists = {True: "", False: " (absent)", None: " (not looked for)"}[each.exists]
    limit = size(each.memory_limit) if each.memory_limit else "no limit"
    if each.memory_used is None:
        memory = UNKNOWN if each.cgroup else "-"
    else:
        memory = f"{size(each.memory_used)} of {limit}"
    daemons = UNKNOWN if each.daemons is None else ", ".join(each.daemons) or "neither"
    return (
        each.name,
        ",".join(amounts) or "nothing",
        f"{each.cgroup}{exists}" if each.cgroup else "not named",
        {"full": "yes", "compressible": "CPU only"}.get(each.enforced or "", "no"),
        daemons if each.cgroup else "-",
        memory,
    )


def _fix(text: str) -> str:
    """A command that is broken over two lines cannot be pasted."""
    command = r"`systemctl.set-property[^`]*`"
    glued = re.sub(command, lambda found: found[0].replace(" ", "~"), text)
    return re.sub(command, lambda found: found[0].replace("~", " "), wrapped(glued, "  Fix: "))


def render(audit: Audit, values: bool = False) -> str:
    """`values` adds every expected and actual cgroup value, not only those that differ."""
    blocks = [[f"Node {plain(audit.name)}"]] if audit.name else []
    if audit.reservations:
        heads = ("", "reserved", "cgroup", "enforced", "kubelet and runtime in it", "memory")
        rows = zip(heads, *map(_standing, audit.reservations), strict=True)
        blocks.append(list(columns(list(rows))))
    if values and audit.cgroups:
        compared = [
            (
                each.cgroup,
                each.file,
                str(each.expected),
                str(each.actual),
                "" if each.matches else "differs",
            )
            for each in audit.cgroups
        ]
        blocks.append(list(columns([("cgroup", "file", "expected", "actual", ""), *compared])))
    blocks += [
        [
            f"{finding.severity.upper()} {finding.id}",
            wrapped(finding.message, "  "),
            _fix(finding.fix),
        ]
        for finding in audit.findings
    ]
    reasons: dict[str, list[str]] = {}
    for each in audit.not_checked:
        reasons.setdefault(each.reason, []).append(each.id)
    blocks.append(
        [wrapped(f"Not checked, as {why}: {', '.join(ids)}") for why, ids in reasons.items()]
    )
    blocks.append([wrapped(note, "Note: ") for note in audit.notes])
    severities = [finding.severity for finding in audit.findings]
    counts = [f"{severities.count(name)} {name}" for name in ("critical", "warning", "info")]
    if audit.passed or audit.not_checked:
        counts += [f"{len(audit.passed)} passed", f"{len(audit.not_checked)} not checked"]
    blocks.append([", ".join(counts)])
    return "\n\n".join("\n".join(block) for block in blocks if block)
