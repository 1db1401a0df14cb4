"""An agent that is fed built samples, with all that `serve` gives it."""

from msgspec.structs import replace

from allocwatch.agent.announcer import Announcer
from allocwatch.agent.archiver import Archiver
from allocwatch.agent.flight_recorder import FlightRecorder
from allocwatch.agent.history import History
from allocwatch.agent.indexer import Indexer
from allocwatch.agent.loop import run
from allocwatch.agent.routes import routes
from allocwatch.agent.state import State
from allocwatch.model.samples.sample import Machine
from allocwatch.model.timeline import Timeline
from allocwatch.store.folder import Limits
from tests.kernel.commands import until
from tests.unit.samples import GI, MI, START, node, pod, replica, samples


class FedAgent:
    def __init__(self, folder, bucket=None):
        self.recorder = FlightRecorder(folder, Limits(), 0.1)
        self.history, self._timeline = History(older=self.recorder.read), Timeline()
        self.indexer = Indexer(self.recorder, self.history.journal, 0.1)
        self.archiver = bucket and Archiver(bucket, self.recorder, self.history)
        self._state = State(5, "default")
        self.routes = routes(self._state, self.history, self.indexer)

    def feed(self, some):
        parts = {"archiver": self.archiver, "indexer": self.indexer}
        quiet = Announcer(lambda _: None, None)
        run(some, self._timeline, self._state, quiet, self.history, self.recorder, **parts)
        return self

    def close(self, stopped=True):
        until(lambda: self.recorder.kept or self.recorder.problems)
        self.indexer.close(stopped)
        self.recorder.close(stopped)
        if self.archiver:
            self.archiver.close()


def ending_at(end, some, booted=None):
    """The same samples at another time."""
    shift = end - some[-1].time
    uptime = 0 if booted is None else some[0].time + shift - booted - some[0].monotonic
    return [
        replace(s, time=s.time + shift, started=START + shift, monotonic=s.monotonic + uptime)
        for s in some
    ]


def leak(name="node1", calm=360):
    """Calm, and then for 220 s Deployment shop/import leaks until the node is all but full."""
    sizes = [100 * MI] * calm + [(100 + 50 * n) * MI for n in range(44)]
    steps = (
        [pod("shop/web", 1, 3 * GI), replica("shop/import-1", "Deployment/import", memory=size)]
        for size in sizes
    )
    made = samples(*steps, seconds=5, info=node(name=name))
    return [
        replace(sample, machine=Machine(memory_total=8 * GI, memory_available=2400 * MI - size))
        for sample, size in zip(made, [sizes[0], *sizes], strict=True)
    ]
