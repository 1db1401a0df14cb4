"""JSON, one object a line."""

import json

import msgspec

from allocwatch.model.report import Report
from allocwatch.views.verdict import verdict


def line(value: object) -> str:
    """ASCII only, so that no name in it can drive a terminal."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).replace("\x7f", "\\u007f")


def report_line(report: Report) -> str:
    return line({**msgspec.to_builtins(report), "verdict": verdict(report)})
