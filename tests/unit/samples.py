"""Builders of Samples and Reports. `usage` takes rates, and `samples` turns them into counters."""

from msgspec import structs

from allocwatch.model.budgets.node import NodeInfo, Resources
from allocwatch.model.samples.consumer_id import SLICES, ConsumerId
from allocwatch.model.samples.naming import KERNEL
from allocwatch.model.samples.sample import Memory, Sample, SliceReadings, Usage, Waits
from allocwatch.model.timeline import Timeline

MI, GI = 2**20, 2**30
START = 1_800_000_000.0


def node(cpu=4.0, memory=8 * GI, kube=(0.25, GI), system=(0.25, GI), eviction=100 * MI, **fields):
    reserved = Resources(cpu=kube[0] + system[0], memory=kube[1] + system[1])
    return NodeInfo(
        **{
            "name": "node1",
            "capacity": Resources(cpu=cpu, memory=memory),
            "allocatable": Resources(
                cpu=cpu - reserved.cpu, memory=memory - reserved.memory - eviction
            ),
            "kube_reserved": Resources(*kube),
            "system_reserved": Resources(*system),
            "reserved": reserved,
            "eviction": Resources(memory=eviction),
        }
        | fields
    )


def usage(who, cpu=0.0, memory=0, waited=0.0, behind=None, **fields):
    """Use per second. `behind` has seconds per second by the key of whoever held the CPU."""
    behind = behind or {}
    return Usage(
        who=who,
        cpu_us=round(cpu * 1e6),
        waited_us=None if waited is None else round(max(waited, sum(behind.values())) * 1e6),
        throttled_us=None if waited is None else 0,
        delayed_by_us={key: round(rate * 1e6) for key, rate in behind.items()},
        memory=Memory(memory, memory, 0, 0) if isinstance(memory, int) else memory,
        **fields,
    )


def pod(title, cpu=0.0, memory=0, request=(0.0, 0), **fields):
    """Its key is "pod/uid-NAME"."""
    namespace, _, name = title.rpartition("/")
    who = ConsumerId(
        slice="kubepods", kind="pod", name=name, namespace=namespace or "default", uid=f"uid-{name}"
    )
    return usage(who, cpu, memory, requests=Resources(*request), **fields)


def replica(title, workload, **fields):
    plain = pod(title, **fields)
    return structs.replace(plain, who=structs.replace(plain.who, workload=workload))


def daemon(name, cpu=0.0, memory=0, **fields):
    """Its key is "daemon/NAME"."""
    critical = name in ("kubelet.service", "containerd.service", "crio.service")
    who = (
        KERNEL
        if name == "kernel"
        else ConsumerId(slice="kube" if critical else "system", kind="daemon", name=name)
    )
    return usage(who, cpu, memory, critical=critical, **fields)


def samples(*intervals, info=None, seconds=1.0, source="bpf", **last):
    """One more sample than there are intervals, each a list of usages. `last` are Sample fields."""
    readings = SliceReadings(waits=Waits((0,) * 7, 0) if source == "bpf" else None)
    totals, made = {}, []
    for number, usages in enumerate([intervals[0], *intervals]):
        elapsed = seconds if number else 0
        consumers = {}
        for each in usages:
            key, counters = each.who.key, {}
            for name in ("cpu_us", "waited_us", "throttled_us"):
                if (rate := getattr(each, name)) is not None:
                    totals[key, name] = totals.get((key, name), 0) + round(rate * elapsed)
                    counters[name] = totals[key, name]
            delays = {k: round(us * elapsed) for k, us in each.delayed_by_us.items()}
            consumers[key] = structs.replace(each, delayed_by_us=delays, **counters)
        made.append(
            Sample(
                time=START + number * seconds,
                monotonic=100 + number * seconds,
                started=START,
                source=source,
                node=info or node(),
                consumers=consumers,
                slices=dict.fromkeys(SLICES, readings),
            )
        )
    made[-1] = structs.replace(made[-1], **last)
    return made


def reports(*intervals, **options):
    return list(Timeline().reports(samples(*intervals, **options)))


def report_of(*usages, **options):
    return reports(list(usages), **options)[0]


def named(report, name):
    (found,) = [consumer for consumer in report.consumers if consumer.name == name]
    return found
