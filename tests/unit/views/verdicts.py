"""Harms, outages and suspects made by hand, so that wording is tested apart from the rule."""

from msgspec.structs import replace

from allocwatch.model.report import Contributor, Culprit, Harm
from allocwatch.model.samples.incident import Incident, MemorySuspect
from allocwatch.model.samples.naming import process_of
from allocwatch.model.samples.sample import Outage
from tests.unit import samples
from tests.unit.samples import MI, START, daemon, pod, report_of

KUBELET, WEB, LEAK = daemon("kubelet.service"), pod("shop/web"), pod("batch/leak")
CRASHING = Outage(
    role="kubelet", name="kubelet.service", state="restarting", since=START - 59, starts=7
)


def replica(number, cpu=0.0):
    return samples.replica(f"batch/cruncher-{number}", "Deployment/cruncher", cpu=cpu)


def culprit(usage, share=1.0, **fields):
    return Culprit(share=share, **usage.who.identity(), **fields)


def harm(victim, cause="cpu", stalled=0.9, behind=(), **fields):
    """`behind` has pairs of a usage and its share."""
    contributors = tuple(Contributor(share=share, **each.who.identity()) for each, share in behind)
    given = {"since": START, "critical": victim.critical, "contributors": contributors} | fields
    return Harm(victim=victim.who, cause=cause, stalled=stalled, **given)


def grew(usage, **fields):
    return MemorySuspect(
        reason="grew", bytes=457 * MI, seconds=25, **usage.who.identity(), **fields
    )


def kill(victim, scope="kubepods", after=0.5, **fields):
    victims = (process_of(victim.who, 7, "dd"),)
    return Incident(kind="oom", time=START + after, scope=scope, victims=victims, **fields)


def judged(*usages, machine=None, **fields):
    """A report of these consumers, with its verdicts replaced."""
    report = report_of(*(usages or (KUBELET, WEB)))
    return replace(report, machine=replace(report.machine, **(machine or {})), **fields)
