"""`allocwatch whois`"""

import json

import click

from allocwatch.model.errors import UserError
from allocwatch.model.samples.cgroup_role import CgroupRole, classify
from allocwatch.views.text import plain


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
def whois(paths: tuple[str, ...], output: str) -> None:
    """Say which pod or daemon a cgroup belongs to. Needs no node.

    A PATH may also be the kernel's lines about an OOM kill, or - for standard input.

    \b
    Examples:
      allocwatch whois /system.slice/containerd.service
      allocwatch whois $(cat /proc/1234/cgroup) -o json
      dmesg | allocwatch whois -
    """
    from allocwatch.inputs import cgroup_mentions
    from allocwatch.model.advice.logged_kills import whose

    given = [_piped() if path == "-" else path for path in paths]
    if cgroup_mentions.is_log(given):
        rows, lines = _kills(" ".join(given))
    else:
        found = [(text, classify(path)) for text, path in cgroup_mentions.paths(given)]
        rows = [_row(text, role) for text, role in found]
        lines = [line for text, role in found for line in (text, f"  {whose(role)}")]
    click.echo(json.dumps(rows, indent=2) if output == "json" else "\n".join(map(plain, lines)))


def _piped() -> str:
    from allocwatch.inputs.documents import read

    text = read(None, "Standard input").text
    if not text.strip():
        raise UserError("Standard input is empty. Did the command before it fail?")
    return text


def _row(path: str | None, role: CgroupRole | None) -> dict[str, object]:
    fields = ("kind", "qos", "pod_uid", "container_id", "unit")
    return {"path": path} | {field: role and getattr(role, field) for field in fields}


def _kills(log: str) -> tuple[list[dict[str, object]], list[str]]:
    from allocwatch.inputs.cgroup_mentions import kills
    from allocwatch.model.advice.logged_kills import stories

    if not (found := kills(log)):
        raise UserError(
            "These lines name neither a victim nor a limit. Give the kernel's whole report, from "
            "`invoked oom-killer` down to `Killed process`: `dmesg | allocwatch whois -`."
        )
    rows, lines = [], []
    for each, story in zip(found, stories(found), strict=True):
        path = each.path if each.cut is None else f"{(each.path or '').rstrip('/')}/{each.cut}"
        fields = ("task", "pid", "limit", "scope", "limit_bytes", "held")
        oom = {"oom": {field: getattr(each, field) for field in fields}}
        rows.append(_row(path, each.role) | (oom if each.scope or each.pid else {}))
        lines += [path or "An OOM kill", *(f"  {line}" for line in story)]
    return rows, lines
