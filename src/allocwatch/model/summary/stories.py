"""Stories: the incidents that belong together, such as all the kills of one leak."""

from collections.abc import Iterable

from msgspec import Struct

from allocwatch.model.samples.incident import Incident, MemorySuspect, Process


class Story(Struct, frozen=True):
    #: In the order of time, and at least one.
    incidents: tuple[Incident, ...]

    @property
    def first(self) -> Incident:
        return self.incidents[0]

    @property
    def count(self) -> int:
        return sum(each.count for each in self.incidents)

    @property
    def victims(self) -> list[Process]:
        return [victim for incident in self.incidents for victim in incident.victims]

    @property
    def suspect(self) -> MemorySuspect | None:
        return next((each.suspect for each in self.incidents if each.suspect), None)

    @property
    def gravity(self) -> int:
        """2 for a shared limit or a daemon, 0 for a pod's own limit, and 1 for the rest."""
        if any(incident.grave for incident in self.incidents):
            return 2
        return 0 if self.first.scope in ("container", "pod") else 1


def _key(incident: Incident) -> object:
    """Evictions that are learnt of together have the same time, and need not be related."""
    if incident.shared or incident.suspect:
        return incident.story
    return incident.story, frozenset(who.group for v in incident.victims if (who := v.who))


def stories(incidents: Iterable[Incident]) -> list[Story]:
    """The gravest first, and among equals the newest."""
    groups: dict[object, list[Incident]] = {}
    for place, each in enumerate(sorted(incidents, key=lambda incident: incident.time)):
        groups.setdefault(place if each.story is None else _key(each), []).append(each)
    found = [Story(tuple(group)) for group in groups.values()]
    return sorted(found, key=lambda story: (-story.gravity, -story.first.time))
