"""What the agent says unasked: JSON log lines, and Kubernetes Events."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec import structs

from allocwatch.agent.events import EventWriter
from allocwatch.model.report import Harm, Report, TableShortage
from allocwatch.model.samples.conditions import by_part
from allocwatch.model.summary.ending import Ending
from allocwatch.model.summary.happenings import subject
from allocwatch.model.thresholds import BRIEF_SECONDS, USUAL_SECONDS
from allocwatch.model.totals.ledger import Ledger
from allocwatch.model.totals.memory_episodes import running_out
from allocwatch.views import advice
from allocwatch.views.conditions import describe_faults, describe_shortage, for_fault, for_shortage
from allocwatch.views.events import began
from allocwatch.views.harms import describe_harm, describe_outage, together
from allocwatch.views.incidents import describe_incident
from allocwatch.views.json_lines import line
from allocwatch.views.last_run import describe
from allocwatch.views.stream import Notes
from allocwatch.views.verdict import describe_memory, verdict

#: A harm is announced once it has lasted this long, and a memory harm at once.
SUSTAINED_SECONDS = 30
_MEMORY_EVERY_SECONDS = 30
_TOP_CONSUMERS = 10
_OUTAGE_REASONS = {"kubelet": "KubeletDown", "runtime": "RuntimeDown"}


class Announcer:
    def __init__(self, write: Callable[[str], None], events: EventWriter | None) -> None:
        self._write = write
        self._events = events
        self._notes = Notes()
        self._memory_at: dict[str, float] = {}
        self._harms_said: set[object] = set()
        self._outages_said: set[tuple[str, str]] = set()
        #: The shortages and faults that have been said, with when each was last seen.
        self._conditions_said: dict[object, float] = {}
        #: The present shortages, each with when it began.
        self._short: dict[object, tuple[float, TableShortage]] = {}

    def announce(self, report: Report, ledger: Ledger) -> None:
        for note in self._notes.new(report):
            self._log(report, "note", note)
        if self._events and (starved := report.problems.get("starved")):
            # An Event needs no answer from the agent, so `nodes` reads it when it gets none.
            self._events.on_node("AgentStarved", starved, report.time)
        self._outages(report)
        self._conditions(report, ledger.clock)
        for incident in report.incidents:
            headline, *details = describe_incident(incident)
            summary = " ".join((f"{headline}.", *details))
            self._log(report, "incident", summary, **msgspec.to_builtins(incident))
            if self._events:
                self._events.publish(incident)
        for harms in self._newly_sustained(report):
            self._harm(report, harms)
        self._memory(report, ledger)

    def _log(self, report: Report, event: str, summary: str, **fields: object) -> None:
        head = {"time": report.time, "event": event, "node": report.node.name, "summary": summary}
        self._write(line(head | fields))

    def _outages(self, report: Report) -> None:
        roles = {outage.role for outage in report.outages}
        self._outages_said = {said for said in self._outages_said if said[0] in roles}
        for outage in report.outages:
            if (outage.role, outage.state) in self._outages_said:
                continue
            self._outages_said.add((outage.role, outage.state))
            summary = f"{describe_outage(outage, report.time)} Do: {advice.for_outage(outage)}"
            self._log(report, "outage", summary, **msgspec.to_builtins(outage))
            # A kubelet that has started again writes an Event of its own.
            if self._events and outage.state != "restarted":
                self._events.on_node(_OUTAGE_REASONS[outage.role], summary, report.time)

    def _conditions(self, report: Report, clock: float) -> None:
        said = {key: at for key, at in self._conditions_said.items() if clock - at < USUAL_SECONDS}
        for faults in by_part(report.faults):
            if not all((each.kind, each.part) in said for each in faults):
                summary = f"{describe_faults(faults)} Do: {for_fault(faults[0])}"
                self._log(report, "fault", summary, faults=faults)
                if self._events:
                    self._events.on_node("MachineFault", summary, report.time, faults[0].part)
            said.update({(each.kind, each.part): clock for each in faults})
        self._conditions_said = said
        self._shortages(report, clock)

    def _shortages(self, report: Report, clock: float) -> None:
        said, earlier, self._short = self._conditions_said, self._short, {}
        for each in report.shortages:
            since, _ = earlier.pop(each.key, (clock, each))
            self._short[each.key] = since, each
            # The advice depends on the holders, and the search for them takes a while.
            if each.holders or clock - since >= BRIEF_SECONDS:
                self._shortage(report, each, clock)
        for key, (_, ended) in earlier.items():
            if (key, True) not in said:
                self._shortage(report, ended, clock, past=True)

    def _shortage(
        self, report: Report, shortage: TableShortage, clock: float, past: bool = False
    ) -> None:
        """Once, and again if its holders are found later."""
        if (key := (shortage.key, bool(shortage.holders))) not in self._conditions_said:
            summary = f"{describe_shortage(shortage, past)} Do: {for_shortage(shortage)}"
            self._log(report, "shortage", summary, **msgspec.to_builtins(shortage))
            if self._events:
                self._events.on_node("RunningOut", summary, report.time, str(key))
        self._conditions_said[key] = clock

    def _newly_sustained(self, report: Report) -> Iterator[list[Harm]]:
        self._harms_said &= set(map(subject, report.harms))
        for harms in together(report.harms):
            lasted = max(report.time - harm.lull - harm.since for harm in harms)
            due = lasted >= SUSTAINED_SECONDS or harms[0].cause == "memory"
            if due and subject(harms[0]) not in self._harms_said:
                self._harms_said.add(subject(harms[0]))
                yield harms

    def _harm(self, report: Report, harms: Sequence[Harm]) -> None:
        harm = harms[0]
        disk = report.machine.disks.get(harm.at or "")
        fields = msgspec.to_builtins(harm) | {"victims": [each.victim for each in harms]}
        told = f"{describe_harm(harms, disk)} {began(harms, report.time)}"
        self._log(report, "harm", f"{told} Do: {advice.for_harm(harm)}", **fields)
        if self._events:
            self._events.publish_harm(harms, disk, report.time)

    def _running_out(self, report: Report, ledger: Ledger) -> None:
        """The Node's Events outlive a node that freezes, and is deleted with its history."""
        suspect = report.machine.memory_suspect
        if suspect and suspect.estimated:
            suspect = None
        machine = structs.replace(report.machine, memory_suspect=suspect)
        if self._events and running_out(machine, ledger.memory):
            told = " ".join(describe_memory(machine))
            about = suspect.group if suspect else ""
            self._events.on_node("MemoryRunningOut", told, report.time, about)

    def _memory(self, report: Report, ledger: Ledger) -> None:
        """At once, since the node may not live to be scraped."""
        machine = report.machine
        if not (machine.headroom.low or machine.memory_trend):
            return
        self._running_out(report, ledger)
        event = "low-headroom" if machine.headroom.low else "memory-trend"
        if (
            event in self._memory_at
            and ledger.clock - self._memory_at[event] < _MEMORY_EVERY_SECONDS
        ):
            return
        self._memory_at[event] = ledger.clock
        largest = sorted(report.consumers, key=lambda c: -(c.memory.used or 0))[:_TOP_CONSUMERS]
        self._log(
            report,
            event,
            verdict(report),
            headroom=machine.headroom,
            trend=machine.memory_trend,
            suspect=machine.memory_suspect,
            grower=machine.memory_grower,
            consumers=[c.identity() | {"memory": c.memory} for c in largest],
        )

    def announce_ending(self, ending: Ending, node: str | None) -> None:
        summary, last = describe(ending, node), ending.report
        fields = {
            "how": ending.how,
            "booted": ending.booted,
            "last_sample": last and last.time,
            "headroom": last and last.machine.headroom,
            "grower": ending.grower,
        }
        head = {"time": ending.noticed, "event": "previous-end", "node": node, "summary": summary}
        self._write(line(head | fields))
        if self._events and ending.how != "stopped":
            reason = "AgentKilled" if ending.how == "killed" else "NodeRebooted"
            self._events.on_node(reason, summary, ending.noticed)
