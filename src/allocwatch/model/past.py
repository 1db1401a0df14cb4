"""The time before a range. It is judged and not shown, so that any range gives one verdict."""

from collections.abc import Iterable, Iterator

from allocwatch.model.samples.merging import merged
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thresholds import PAST_SECONDS, USUAL_SECONDS

#: Who filled the memory is looked for over an hour, against the five minutes before that.
LOOKBACK_SECONDS = PAST_SECONDS + USUAL_SECONDS
#: Only so much of it counts interval by interval.
_WHOLE_SECONDS = 120
#: The rest counts at the moments that `Growth` keeps for its long windows.
_STEP_SECONDS = 30


def condensed(samples: Iterable[Sample], since: float) -> Iterator[Sample]:
    """The same, with those from long before `since` merged. A kill keeps the sample before it."""
    held: list[Sample] = []
    previous: Sample | None = None
    for sample in samples:
        goes_on = previous is not None and sample.follows(previous)
        merges = goes_on and type(sample) is Sample and sample.time < since - _WHOLE_SECONDS
        if held and (sample.incidents or not merges):
            yield merged(held)
            held = []
        if previous and merges and not sample.incidents:
            held.append(sample)
            if sample.monotonic // _STEP_SECONDS != previous.monotonic // _STEP_SECONDS:
                yield merged(held)
                held = []
        else:
            yield sample
        previous = sample
    if held:
        yield merged(held)
