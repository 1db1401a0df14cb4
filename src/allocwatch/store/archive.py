"""The digests of a recording, of an agent's folder, and of each node in an archive."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from allocwatch.model.errors import UserError
from allocwatch.model.samples.target import Target
from allocwatch.model.summary.digest import Digest
from allocwatch.model.thresholds import STARVED_AFTER
from allocwatch.store import cache, catch_up, digests, places, segments
from allocwatch.store.files import counted, refusing
from allocwatch.store.places import Place
from allocwatch.store.ranges import Span


def nodes(archive: Place) -> list[str]:
    with refusing(str(archive)):
        found = places.folders(archive)
    if not found or digests.FOLDER in found:
        raise UserError(f"{archive} is no archive. Give the URL that `serve --archive` was given.")
    return found


def of_node(history: Place, span: Span, pods: bool = False) -> list[Digest]:
    """An agent makes and sends its own, so the node's other files are not even listed."""
    with refusing(str(history)):
        if every := digests.names(history):
            return digests.read(history, digests.near(every, span), pods)
    return of_folder(history, lambda _: None)


def of_folder(history: Place, progress: Callable[[float], None]) -> list[Digest]:
    """All of them. What the folder lacks is made from its samples, once."""
    with refusing(str(history)):
        found = segments.find(history)
        stored = _readable(history)
        if not (found or stored):
            raise UserError(f"{history} holds no history.")
        kept, own = cache.cache_for(history), catch_up.Covered(stored)
        # The agent may since have saved its own of the same time.
        stored += [d for d in _readable(kept) if not (own.has(d.end) or own.has(d.start + 1))]
        covered = catch_up.Covered(stored)
        lacking = counted(catch_up.undigested(found, covered), progress)
        samples = catch_up.samples_of(lacking, str(history))
        for digest in catch_up.digests_of(samples, STARVED_AFTER, covered):
            cache.keep(kept / digests.FOLDER / digests.name_of(digest), digests.packed(digest))
            stored.append(digest)
    return digests.latest_of_each(stored)


def _readable(history: Place) -> list[Digest]:
    found = []
    with suppress(NotADirectoryError):
        for name in digests.names(history):
            with suppress(digests.DamagedError):
                found += digests.read(history, [name], pods=True)
    return found


def last_seen(found: Iterable[Digest], target: Target, span: Span) -> float | None:
    return max(
        (
            min(each.end, span.until)
            for digest in found
            for each in digest.pods
            if each.start <= span.until and each.end >= span.since and target.meaning(each.who)
        ),
        default=None,
    )
