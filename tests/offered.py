"""What a checkout offers to users. To record a release, run this file with its sources first:

PYTHONPATH=RELEASE/src .venv/bin/python tests/offered.py RELEASE > tests/fixtures/releases/NAME.json
"""

import json
import re
import sys
from importlib import import_module
from pathlib import Path

import yaml


def _paths(tree, prefix=""):
    for key, value in tree.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _paths(value, f"{prefix}{key}.")


def _fields(kind, prefix):
    """The paths in the JSON of a msgspec type."""
    for field in getattr(kind, "fields", ()):
        yield f"{prefix}.{field.encode_name}"
        yield from _fields(field.type, f"{prefix}.{field.encode_name}")
    inner = (getattr(kind, name, None) for name in ("item_type", "value_type"))
    for each in (*filter(None, inner), *getattr(kind, "types", ())):
        yield from _fields(each, prefix)


def interfaces(root):
    from msgspec.inspect import type_info

    main = import_module("allocwatch.cli.main").main
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    metrics = import_module("allocwatch.views.metrics.catalogue").METRICS
    chart = root / "deploy/chart"
    outputs = {
        "top": import_module("allocwatch.model.report").Report,
        "report": import_module("allocwatch.model.summary.summary").Summary,
    }
    return {
        "options": [
            f"{name} {flag}"
            for name, command in commands.items()
            for each in command.params
            for flag in (*each.opts, *each.secondary_opts)
        ],
        "json": sorted(
            {p for name, kind in outputs.items() for p in _fields(type_info(kind), name)}
        ),
        "metrics": [f"{m.name} {m.kind} {label}" for m in metrics for label in m.labels or ["-"]],
        "alerts": sorted(
            set(re.findall(r"alert: (\w+)", (chart / "files/alerts.yaml").read_text()))
        ),
        "routes": list(import_module("allocwatch.agent.routes").routes(None, None)),
        "values": list(_paths(yaml.safe_load((chart / "values.yaml").read_text()))),
    }


if __name__ == "__main__":
    checkout = Path(sys.argv[1])
    print(json.dumps(interfaces(checkout), indent=1))
