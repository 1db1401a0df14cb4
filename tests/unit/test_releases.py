"""What a release offered keeps working, and what it stored opens whole.

The expected values are the release's own answers, which tests/offered.py saved.
"""

import json

import pytest

from tests import offered

RELEASES = sorted((offered.FIXTURES / "releases").glob("*/"))

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.fixture(scope="module")
def interfaces():
    return offered.interfaces()


@pytest.mark.parametrize("kind", ["options", "json", "metrics", "alerts", "routes", "values"])
def test_nothing_that_it_offered_is_gone(release, kind, interfaces):
    listed = json.loads((release / "offered.json").read_text())[kind]
    assert listed
    assert sorted(set(listed) - interfaces[kind]) == []


@pytest.mark.parametrize("kind", offered.STORED)
def test_what_it_stored_opens_whole(release, kind):
    assert offered.STORED[kind](release) == json.loads((release / "stored.json").read_text())[kind]
