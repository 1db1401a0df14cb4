"""Every node's demand out of Prometheus, by the arithmetic of model/advice/demand.py."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from allocwatch.clients.fleet_facts import FACTS, Facts, describe
from allocwatch.clients.prometheus import Prometheus, Series
from allocwatch.model.advice.blame import Blame
from allocwatch.model.advice.demand import Demand, Measure, unit_names, window_for
from allocwatch.model.advice.exclusions import KILL_SECONDS
from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import NodeInfo
from allocwatch.model.errors import UserError
from allocwatch.model.samples.consumer_id import Slice

#: Servers limit the points, samples and time of one query, so none covers more than this.
PIECE_SECONDS = 6 * 3600
_MAX_POINTS = 2000
_MIN_STEP = 5
#: A node that is not heard of for longer than this was not observed meanwhile.
_LOOKBACK = 300
_DAEMONS = 'slice=~"kube|system"'
_CLOCK = "last_sample_timestamp_seconds"
#: Labels in which two series of one agent can differ: its pod's, or a scraper's replica's.
_SAME_NODE = re.compile("replica|instance|pod|revision|version|chart|job|uid|service|endpoint|^__")
_CLUSTER = re.compile(r"cluster(_?name|_?id)?$")
#: A node's name, and the labels of its cluster.
_Key = tuple[str, str]
_Ask = Callable[[str], Iterator[tuple[Demand, Series]]]


class Fleet:
    """`selector` holds the user's own label matchers. No name from a node enters a query."""

    def __init__(
        self,
        server: Prometheus,
        since: float,
        now: float,
        selector: str = "",
        excluded: Sequence[str] = (),
    ) -> None:
        self._excluded = sorted({name for each in excluded for name in unit_names(each)})
        self._server = server
        self._selector = selector.strip().removeprefix("{").removesuffix("}").strip(" ,")
        self._start, self._end = self._extent(int(now - since), int(now))
        seconds = self._end - self._start
        self._window = int(window_for(seconds))
        self._step = max(_MIN_STEP, math.ceil(seconds / _MAX_POINTS))
        #: Each is the first and the last step of one range query.
        self.pieces = list(self._split())
        self._cluster_labels = self._find_cluster_labels()
        self._node = ", ".join(("node", *self._cluster_labels))

    def _find_cluster_labels(self) -> list[str]:
        """Those that say so, and any that tell apart two live nodes of one name."""
        clock, found, clusters = self._series(_CLOCK), set(), defaultdict(set)
        for start, end in self.pieces:
            first: dict[str, dict[str, str]] = {}
            for labels in (series.metric for series in self._server.at(clock, end)):
                twin = first.setdefault(labels.get("node", ""), labels)
                found |= {name for name in (*labels, *twin) if labels.get(name) != twin.get(name)}
            for series in self._server.at(f"last_over_time({clock}[{end - start + 1}s])", end):
                for name in filter(_CLUSTER.search, series.metric):
                    clusters[name].add(series.metric[name])
        found |= {name for name, values in clusters.items() if len(values) > 1}
        plain = (name for name in found if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII))
        return sorted(name for name in plain if not _SAME_NODE.search(name))

    def _key(self, series: Series) -> _Key:
        labels = series.metric
        cluster = (f"{name}={labels[name]}" for name in self._cluster_labels if name in labels)
        return labels.get("node", ""), ", ".join(cluster)

    def _series(self, name: str, *matchers: str) -> str:
        return f"allocwatch_{name}{{{','.join(filter(None, (*matchers, self._selector)))}}}"

    def _extent(self, start: int, end: int) -> tuple[int, int]:
        """The steps must suit the data that there is, which may be far less than was asked for."""
        clock = self._series(_CLOCK)
        times = [
            time
            for until in range(end, start, -PIECE_SECONDS)
            for which in ("min", "max")
            for series in self._server.at(
                f"{which}({which}_over_time({clock}[{min(PIECE_SECONDS, until - start)}s]))", until
            )
            for time in series.numbers()
        ]
        if not times:
            raise UserError(
                f"{self._server.url} has no allocwatch metrics in that time. Check that it scrapes "
                "the agents, and check --since and --selector."
            )
        first = min(max(start, int(min(times))), end)
        # A sample is scraped some time after it is taken.
        return first, max(first, min(end, int(max(times)) + 2 * _MIN_STEP))

    def _split(self) -> Iterator[tuple[int, int]]:
        steps = range(self._end, self._start - self._step, -self._step)[::-1]
        each = max(1, PIECE_SECONDS // self._step)
        for place in range(0, len(steps), each):
            piece = steps[place : place + each]
            yield piece[0], piece[-1]

    def _rate(self, series: str) -> str:
        """By the agent's own clock: rate() would read a series' first window too low."""

        def gain(of: str) -> str:
            return f"{of} - {of} offset {self._window}s"

        return (
            f"max by ({self._node}, slice) ({gain(series)} >= 0) "
            f"/ on ({self._node}) group_left "
            f"max by ({self._node}) ({gain(self._series(_CLOCK))} > 0)"
        )

    def _queries(self) -> dict[Measure, str]:
        def daemons(name: str) -> str:
            return self._series(f"slice_{name}", _DAEMONS)

        def over(function: str, name: str, seconds: int) -> str:
            figure = f"{function}_over_time({daemons(name)}[{seconds}s])"
            return f"max by ({self._node}, slice) ({figure})"

        used = self._rate(daemons("cpu_usage_seconds_total"))
        # Data from older agents has only the gauge, which tells of the intervals that were scraped.
        counted = self._rate(daemons("cpu_unmet_core_seconds_total"))
        unmet = f"(({counted}) or {over('avg', 'cpu_unmet_cores', self._window)})"
        return {
            "cpu": f"({used}) + {unmet} or ({used})",
            "unmet": f"{unmet} and ({used})",
            "memory": over("max", "memory_used_bytes", self._step),
            "kernel": over("max", "memory_kernel_bytes", self._step),
        }

    def read(self, progress: Callable[[int], None]) -> list[Demand]:
        nodes: dict[_Key, Demand] = defaultdict(
            lambda: Demand(node=NodeInfo(), window=self._window, step=self._step)
        )
        for start, end in self.pieces:
            self._read_piece(nodes, start, end)
            progress(1)
        observed = {name: demand for name, demand in nodes.items() if demand.spans}
        # Unlike a range, an instant leaves out the labels that a live node no longer has.
        facts = self._facts(self._end)
        for start, end in reversed(self.pieces):
            # A node that is gone is described as it last was.
            if any(
                d.spans[-1][1] >= start - _LOOKBACK for n, d in observed.items() if n not in facts
            ):
                facts = self._facts(end, end - start + self._step) | facts
        for key, demand in observed.items():
            demand.cluster = key[1] or None
            describe(demand, key[0], facts.get(key, []))
        return list(observed.values())

    def _facts(self, time: int, seconds: int | None = None) -> dict[_Key, Facts]:
        """By node: at that time, or else the last within the `seconds` before it."""
        nodes = defaultdict(list)
        for metric in FACTS:
            query = self._series(metric)
            query = f"last_over_time({query}[{seconds}s])" if seconds else query
            for series in self._server.at(query, time):
                nodes[self._key(series)].append((metric, series))
        return nodes

    def _read_piece(self, nodes: dict[_Key, Demand], start: int, end: int) -> None:
        def ask(query: str) -> Iterator[tuple[Demand, Series]]:
            for series in self._server.over(query, start, end, self._step):
                yield nodes[self._key(series)], series

        self._read_use(ask)
        for demand, series in ask(self._growth()):
            for at, value in series.points():
                demand.growth_times.append(at)
                demand.growth.append(value)
        self._read_blames(ask)
        pods = f"max_over_time({self._series('node_pods')}[{self._step}s])"
        for demand, series in ask(f"max by ({self._node}) ({pods})"):
            for at, value in series.points():
                demand.pod_count.note(at, value)
        for demand, series in ask(f"max by ({self._node}) ({self._series(_CLOCK)})"):
            spans = demand.spans
            for time in series.numbers():
                if spans and 0 <= time - spans[-1][1] <= self._step + _LOOKBACK:
                    spans[-1] = (spans[-1][0], time)
                else:
                    spans.append((time, time))

    def _read_use(self, ask: _Ask) -> None:
        taken = self._excluded_use(ask)
        for measure, query in self._queries().items():
            for demand, series in ask(query):
                for name in (s for s in RESERVATIONS if s == series.metric.get("slice")):
                    for at, value in series.points():
                        less = taken.get((self._key(series), name, measure, at), 0)
                        demand.note(name, measure, at, max(0, value - less))

    def _excluded_use(self, ask: _Ask) -> dict[object, float]:
        """By node, slice, measure and time."""
        taken: dict[object, float] = defaultdict(float)
        for name in self._excluded:
            which = (_DAEMONS, f"consumer={json.dumps(name, ensure_ascii=False)}")
            memory = self._series("consumer_memory_used_bytes", *which)
            for measure, query in (
                ("cpu", self._rate(self._series("consumer_cpu_usage_seconds_total", *which))),
                (
                    "memory",
                    f"max by ({self._node}, slice) (max_over_time({memory}[{self._step}s]))",
                ),
            ):
                for demand, series in ask(query):
                    demand.daemons.add(name)
                    for at, value in series.points():
                        taken[self._key(series), series.metric.get("slice"), measure, at] += value
        return taken

    def _read_blames(self, ask: _Ask) -> None:
        """What model/advice/blame.py takes from reports, as far as the scrapes caught it."""

        node = self._node

        def seen(name: str, *matchers: str, by: str = node, earlier: int = 0) -> str:
            series = self._series(name, *matchers)
            return f"max by ({by}) (max_over_time({series}[{self._step + earlier}s]))"

        who = f"{node}, slice, consumer"
        suspects = ("node_memory_suspect_bytes", _DAEMONS, 'reason="grew"')
        grew = seen(*suspects, by=who)
        thrashing = seen("consumer_harm_ratio", 'cause="memory"')
        killed = self._series("consumer_last_suspect_timestamp_seconds", _DAEMONS)
        blamed = seen("consumer_cpu_starved_ratio", 'by_namespace=""', 'by!=""', by=f"{node}, by")
        kube = seen("consumer_cpu_usage_seconds_total", 'slice="kube"', by=f"{node}, consumer")
        hogs = f'label_replace({blamed}, "consumer", "$1", "by", "(.*)")'
        # The kill comes after the last scrape that shows its suspect's growth.
        before = seen(*suspects, by=who, earlier=KILL_SECONDS)
        just_killed = f"max by ({who}) ({killed}) > time() - {self._step + KILL_SECONDS}"
        queries: tuple[tuple[Blame, str], ...] = (
            (Blame("thrashing", 0, 0), thrashing),
            (Blame("hog", 0, 0), f"{hogs} unless on ({node}, consumer) {kube}"),
            (
                Blame("grew", 0, 0, hurt=False),
                f"{grew} and on ({node}) {seen('node_memory_left_seconds')}",
            ),
            (Blame("grew", 0, 0), f"{grew} and on ({node}) {thrashing}"),
            (Blame("grew", 0, 0), f"{before} and ({just_killed})"),
        )
        for kind, query in queries:
            for demand, series in ask(query):
                name = series.metric.get("consumer")
                slice_: Slice = "kube" if series.metric.get("slice") == "kube" else "system"
                demand.blames += (
                    kind._replace(
                        start=at - self._step, end=at, slice=slice_, name=name, bytes=value
                    )
                    for at, value in series.points()
                    if name not in self._excluded
                )
        # A harm can begin and end between two scrapes.
        for demand, series in ask(seen("consumer_last_hog_timestamp_seconds", by=who)):
            if (name := series.metric.get("consumer")) not in self._excluded:
                times = (time for time in set(series.numbers()) if time > self._start)
                demand.blames += (Blame("hog", t - _MIN_STEP, t, name=name) for t in times)

    def _growth(self) -> str:
        """The peak counts, so this looks at every window within a long step."""
        pods = self._series("slice_memory_used_bytes", 'slice="kubepods"')
        rate = f"({self._rate(pods)}) or 0 * max by ({self._node}, slice) ({pods})"
        if self._step <= self._window:
            return rate
        return f"max_over_time(({rate})[{self._step}s:{self._window}s])"
