"""Awkward inputs, rebuilt from public bug reports and configurations.

Each case.json has the arguments, a part of the right JSON or patterns for the text, and why.
The answers are model-labelled.
"""

import json
import re

import pytest

from tests.unit.kube.support import FIXTURES, run

CASES = sorted((FIXTURES / "reports").iterdir())


def matches(found, expected):
    """A list means that some element matches."""
    if isinstance(expected, list):
        return all(any(matches(item, each) for item in found) for each in expected)
    if not isinstance(expected, dict):
        return found == expected
    if "at_most" in expected:
        return found <= expected["at_most"]
    if "contains" in expected:
        return expected["contains"] in found
    return all(matches(found[key], each) for key, each in expected.items())


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_a_reported_input(folder, monkeypatch):
    case = json.loads((folder / "case.json").read_text())
    monkeypatch.chdir(folder)
    result = run(*case["args"])
    assert result.exit_code in (0, 1), result.output
    for pattern in case.get("says", ()):
        assert re.search(pattern, " ".join(result.stdout.split())), result.stdout
    if "expect" not in case:
        assert case["says"]
        return
    assert matches(json.loads(result.stdout), case["expect"]), result.stdout
    assert run(*case["args"][:-2]).exit_code == result.exit_code
