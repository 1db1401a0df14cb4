"""Whatever a release offered keeps working. tests/offered.py makes the lists."""

import json

import pytest

from tests import offered
from tests.testbed import REPOSITORY

RELEASES = sorted((REPOSITORY / "tests/fixtures/releases").glob("*.json"))


@pytest.mark.parametrize("listed", RELEASES, ids=lambda path: path.stem)
def test_options_fields_metrics_alerts_routes_and_values_stay(listed):
    release, now = json.loads(listed.read_text()), offered.interfaces(REPOSITORY)
    assert now.keys() == release.keys()
    assert {kind: set(release[kind]) - set(now[kind]) for kind in now} == {k: set() for k in now}
