"""What has lasted. Slowdowns and harms begin and end by this one rule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from allocwatch.model.judging.rule import is_slowed
from allocwatch.model.report import Report
from allocwatch.model.thresholds import BEGINS_SAMPLES, BEGINS_SECONDS, ENDS_SECONDS

K = TypeVar("K")


@dataclass
class Course:
    since: float
    #: Seconds from then to the end of its last slow interval, and from that to now.
    lasted: float = 0
    lull: float = 0
    begun: bool = False
    #: The slow seconds that this report is the first to tell of.
    fresh: float = 0
    samples: int = 0
    #: Seconds, in `weight` seconds of the clock. The older ones fade.
    own: float = 0
    lost: float = 0
    weight: float = 0


class Courses(Generic[K]):
    """Short bursts count by their mean over the lulls, as a longer interval would see them."""

    def __init__(self, least: float) -> None:
        self._least = least
        self._courses: dict[K, Course] = {}

    def follow(self, report: Report, rates: Mapping[K, tuple[float, float]]) -> dict[K, Course]:
        """`rates` are own and lost seconds per second. Gives all that may be or have begun."""
        seconds, resting, self._courses = report.interval, self._courses, {}
        for key, (own, lost) in rates.items():
            if not is_slowed(own, lost, self._least):
                continue
            course = resting.pop(key, None)
            if not (course and self._goes_on(course, own, lost, seconds)):
                course = Course(round(report.time - seconds, 3))
                self._goes_on(course, own, lost, seconds)
            self._courses[key] = course
        for key, course in resting.items():
            course.lull = round(course.lull + seconds, 6)
            course.fresh *= not course.begun
            if course.lull < ENDS_SECONDS:
                self._courses[key] = course
        return self._courses

    def _goes_on(self, course: Course, own: float, lost: float, seconds: float) -> bool:
        """After a lull, the mean of the last while must still be slow."""
        since, lull = course.lull + seconds, course.lull
        kept = math.exp(-since / ENDS_SECONDS)
        course.own = course.own * kept + own * since
        course.lost = course.lost * kept + lost * seconds
        course.weight = course.weight * kept + since
        if lull and not is_slowed(course.own, course.lost, self._least * course.weight):
            return False
        course.lasted += since
        course.fresh = seconds + course.fresh * (not course.begun)
        course.samples, course.lull = course.samples + 1, 0
        course.begun = course.samples >= BEGINS_SAMPLES and course.lasted >= BEGINS_SECONDS
        return True
