import pytest

from allocwatch.cli.durations import Duration
from tests.unit.samples import pod, samples
from tests.unit.store.support import agent, holding, refusal, run, serving, unpacked

SAMPLES = samples(*[[pod("shop/web", 1)]] * 100, seconds=5)


@pytest.fixture(scope="module")
def address():
    with agent(holding(SAMPLES)) as found:
        yield found


def test_since_fetches_that_much_of_the_past(tmp_path, address):
    said = run("record", tmp_path / "it", "--connect", address, "--since", "1m").stderr
    *_, boundary = past = [each for each in unpacked((tmp_path / "it").read_bytes()) if each.past]
    assert unpacked((tmp_path / "it").read_bytes())[len(past) :] == SAMPLES[-12:]
    assert boundary.time == SAMPLES[-13].time
    assert "13 samples (1 min" in said
    assert "asked for" not in said


def test_a_shorter_history_is_pointed_out(address):
    result = run("record", "-", "--connect", address, "--since", "15m")
    assert unpacked(result.stdout_bytes) == SAMPLES
    assert "less than the 15 min asked for" in result.stderr


def test_count_is_in_intervals(address):
    result = run("record", "-", "--connect", address, "--count", 1)
    assert unpacked(result.stdout_bytes) == SAMPLES[-2:]


def test_a_file_is_replaced_only_by_force_and_only_by_samples(tmp_path, address):
    file = tmp_path / "it"
    file.write_text("precious")
    assert "--force" in refusal("record", file, "--connect", address)
    with serving({}) as other, agent(holding([])) as newborn:
        assert "not an allocwatch agent" in refusal("record", file, "--force", "--connect", other)
        said = refusal("record", file, "--force", "--connect", newborn, "--since", "1m")
        assert "no sample yet" in said
    assert file.read_text() == "precious"
    run("record", file, "--force", "--connect", address, "--count", 1)
    assert unpacked(file.read_bytes()) == SAMPLES[-2:]


def test_bad_arguments_are_refused(tmp_path, address):
    file = tmp_path / "it"
    assert "needs --connect" in refusal("record", file, "--since", "1m")
    assert "--interval" in refusal("record", file, "--connect", address, "--interval", 1)
    assert "No such file" in refusal("record", file / "below", "--connect", address)
    for since in ("", "soon", "+5m", "1M", "1,5h", "nan", "9999d"):
        assert "--since" in refusal("record", file, "--connect", address, "--since", since)
    assert not file.exists()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("15m", 900),
        ("15 min", 900),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("2w", 1209600),
        ("500ms", 0.5),
    ],
)
def test_durations(text, seconds):
    assert Duration().convert(text, None, None) == seconds
