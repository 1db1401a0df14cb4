"""Rules on the cgroups that the reservations name."""

import math
import posixpath

from msgspec import Struct

from allocwatch.model.audit.facts import Facts, Figures, UncheckedError, Verdict, managed_by
from allocwatch.model.budgets.kubelet import RESERVATIONS, Reservation, Settings
from allocwatch.model.budgets.node import RESOURCES, Resources
from allocwatch.model.samples.cgroup_role import within

#: Shares of a memory limit, in memory that cannot be reclaimed.
NEAR, VERY_NEAR = 0.8, 0.95
_MOST_NAMED = 3


class Standing(Struct, frozen=True, kw_only=True):
    """How far one reservation is from being only a number."""

    name: str
    reserved: Resources
    cgroup: str | None
    exists: bool | None
    enforced: str | None
    #: Those of the kubelet and the runtime that run in it.
    daemons: tuple[str, ...] | None
    memory_used: int | None
    memory_limit: int | None


def standings(facts: Facts) -> list[Standing]:
    settings, found = facts.need_settings(), []
    for which in RESERVATIONS:
        path = facts.reserved_cgroup(which)
        cgroup = facts.layout.cgroups.get(path) if facts.layout and path else None
        inside = (each.name for each in facts.daemons if path and within(each.cgroup, path))
        limit = cgroup.memory_limit if cgroup else None
        standing = Standing(
            name=f"{which}-reserved",
            reserved=settings.reserved(which),
            cgroup=path,
            exists=cgroup is not None if facts.layout and path else None,
            enforced=settings.enforcement(which),
            daemons=tuple(dict.fromkeys(inside)) if facts.daemons and path else None,
            memory_used=cgroup.memory.unreclaimable if cgroup and cgroup.memory else None,
            memory_limit=int(limit) if limit and limit < math.inf else None,
        )
        found.append(standing)
    return found


def _enforced(settings: Settings) -> list[Reservation]:
    return [which for which in RESERVATIONS if settings.enforcement(which)]


def written(settings: Settings, path: str | None) -> Resources:
    """What the kubelet leaves on one cgroup: of several writes, the last wins for each value."""
    values: dict[str, float] = {}
    for how, resources in (("full", ("cpu", "memory", "pid")), ("compressible", ("cpu",))):
        for which in reversed(RESERVATIONS):
            if settings.enforcement(which) == how and settings.on_disk(which) == path:
                reserved = settings.reserved(which)
                values |= {
                    name: value
                    for name in RESOURCES
                    if name in resources and (value := reserved.of(name))
                }
    return Resources.each(values.get)


def _figures(values: Resources, prefix: str = "") -> Figures:
    return {prefix + name: values.of(name) for name in RESOURCES if name != "ephemeral-storage"}


def reserved_cgroups_same(facts: Facts) -> Verdict | None:
    settings = facts.need_settings()
    path = settings.on_disk("kube")
    if path is None or path != settings.on_disk("system"):
        return None
    got, both = written(settings, path), facts.node.reserved
    return Verdict(
        "warning" if _enforced(settings) else "info",
        {"cgroup": path, **_figures(got), **_figures(both, "reserved_")},
    )


def reserved_cgroups_nested(facts: Facts) -> Verdict | None:
    settings = facts.need_settings()
    for outer, inner in (RESERVATIONS, RESERVATIONS[::-1]):
        above, below = settings.on_disk(outer), settings.on_disk(inner)
        if above and below and above != below and within(below, above):
            return Verdict(
                "warning" if _enforced(settings) else "info",
                {
                    "outer": above,
                    "inner": below,
                    "outer_reservation": f"{outer}-reserved",
                    "inner_reservation": f"{inner}-reserved",
                    **_figures(settings.reserved(outer)),
                },
            )
    return None


def reserved_cgroup_not_sibling(facts: Facts) -> Verdict | None:
    settings = facts.need_settings()
    kubepods = facts.layout.kubepods if facts.layout else None
    parent = posixpath.dirname(kubepods) if kubepods else settings.renamed(settings.cgroup_root)
    parent = facts.layout.locate(parent) if facts.layout else parent
    paths = filter(None, map(facts.reserved_cgroup, _enforced(settings)))
    astray = [path for path in dict.fromkeys(paths) if posixpath.dirname(path) != parent]
    if not astray:
        return None
    figures: Figures = dict(zip(("cgroup", "second_cgroup"), astray, strict=False))
    return Verdict("warning", figures | {"kubepods_parent": parent})


def reserved_cgroup_missing(facts: Facts) -> Verdict | None:
    settings = facts.need_settings()
    # An unnamed one is found without the node's cgroups, so it goes first.
    for which in sorted(_enforced(settings), key=lambda which: bool(settings.named(which))):
        named, path = settings.named(which), facts.reserved_cgroup(which)
        if path in (facts.need_layout().cgroups if path else ()):
            continue
        figures: Figures = {"reservation": f"{which}-reserved", "named": named, "cgroup": path}
        return Verdict("critical", figures | {"renamed": int(named != settings.on_disk(which))})
    return None


def reserved_not_enforced(facts: Facts) -> Verdict | None:
    settings = facts.need_settings()
    loose = [
        f"{which}-reserved"
        for which in RESERVATIONS
        if not settings.enforcement(which) and any(map(settings.reserved(which).of, RESOURCES))
    ]
    return Verdict("info", {"reservations": ",".join(loose)}) if loose else None


def daemon_memory_limited(facts: Facts) -> Verdict | None:
    """Also where the amount is a variable. An unnamed cgroup is `reserved-cgroup-missing`."""
    settings = facts.need_settings()
    limited = [
        which
        for which in RESERVATIONS
        if settings.enforcement(which) == "full" and settings.named(which)
        if settings.reserved(which).memory != 0
    ]
    if not limited:
        return None
    figures: Figures = {
        f"limit:{facts.reserved_cgroup(which)}": written(settings, settings.on_disk(which)).memory
        for which in limited
    }
    figures["reservations"] = ",".join(f"{which}-reserved" for which in limited)
    if platform := managed_by(facts.node):
        return Verdict("info", figures | {"managed_by": platform})
    return Verdict("warning", figures)


def daemon_outside_reserved_cgroup(facts: Facts) -> Verdict | None:
    settings, reserved = facts.need_settings(), facts.reserved_cgroup("kube")
    promises = [
        (role, setting, facts.layout.locate(path) if facts.layout else path)
        for role, setting, named in (
            ("kubelet", "kubeletCgroups", settings.kubelet_cgroups),
            ("runtime", "--runtime-cgroups", settings.runtime_cgroups),
            ("kubelet", "kubeReservedCgroup", reserved),
            ("runtime", "kubeReservedCgroup", reserved),
        )
        if named and (path := posixpath.normpath("/" + named.strip("/")))
    ]
    broken: Figures = {}
    for role, setting, path in promises:
        # A node can have a second runtime, such as Docker's, that the kubelet does not use.
        running = [each for each in facts.daemons if each.role == role]
        if running and not any(within(each.cgroup, path) for each in running):
            broken[f"promised:{setting}:{running[0].name}"] = path
    unseen = {role for role, _, _ in promises} - {each.role for each in facts.daemons}
    if unseen and not broken:
        raise UncheckedError(f"no running {' or '.join(sorted(unseen))} was found")
    if not broken:
        return None
    # Of two of one name, the first is the one that a promise names.
    return Verdict("warning", {d.name: d.cgroup for d in reversed(facts.daemons)} | broken)


def daemon_limit_near(facts: Facts) -> Verdict | None:
    """Any slice of daemons counts: a limit outlasts the setting that made the kubelet write it."""
    layout = facts.need_layout()
    named = set(map(facts.reserved_cgroup, RESERVATIONS)) if facts.settings else set()
    named |= {each.cgroup for each in facts.daemons}
    watched = {
        path: (each.memory.unreclaimable, each.memory_limit)
        for path, each in layout.cgroups.items()
        if each.memory and each.memory_limit and not each.place.in_kubepods
        if path in named or (each.place.scope == "slice" and "/user.slice" not in path)
        if not within(layout.kubepods or layout.top, path)
    }
    if not watched:
        raise UncheckedError("the daemons' memory cannot be read")
    path, (used, limit) = max(watched.items(), key=lambda item: item[1][0] / item[1][1])
    if used < limit * NEAR:
        return None
    units = sorted(
        (-each.memory.unreclaimable, each.place.daemon_name)
        for inner, each in layout.cgroups.items()
        if each.memory and each.place.scope == "daemon" and within(inner, path)
    )
    largest = {f"held:{name}": -size for size, name in units[:_MOST_NAMED] if size}
    kubelets = facts.settings and any(
        facts.settings.enforcement(which) == "full" and facts.reserved_cgroup(which) == path
        for which in RESERVATIONS
    )
    return Verdict(
        "critical" if used >= limit * VERY_NEAR else "warning",
        {"cgroup": path, "used": used, "limit": limit, "enforced": int(bool(kubelets)), **largest},
    )
