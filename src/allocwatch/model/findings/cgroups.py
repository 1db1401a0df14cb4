"""Findings on the cgroups that the reservations name, and on the limits written to them."""

import posixpath

from allocwatch.model.findings.figures import Figures, Wording, listed

_SEPARATE = (
    "Give each its own cgroup beside kubepods, such as /kube.slice and /system.slice, or put "
    "the whole amount in one reservation and enforce only that."
)


def _same(f: Figures) -> str:
    effect = f"It is held to {f.resources()}, although {f.resources('reserved_')} is reserved."
    if f.severity == "info":
        effect = "Neither is enforced, so this does no harm yet."
    return (
        f"Both reservations name {f.text('cgroup')}. They do not add up: the last write wins. "
        + effect
    )


def _nested(f: Figures) -> str:
    return (
        f"The {f.text('inner_reservation')} cgroup {f.text('inner')} is inside the "
        f"{f.text('outer_reservation')} one, {f.text('outer')}. Once enforced, the outer "
        f"{f.resources()} must cover the daemons of both; the two do not add up."
    )


def _not_sibling(f: Figures) -> str:
    astray = listed(f.text(name) for name in ("cgroup", "second_cgroup") if name in f)
    return (
        f"{astray} is enforced, but kubepods is directly under {f.text('kubepods_parent')} and it "
        "is not. A CPU weight counts only among siblings, so the reservation wins nothing against "
        "pods."
    )


def _setting(f: Figures) -> str:
    return f.text("reservation").replace("-reserved", "ReservedCgroup")


def _missing(f: Figures) -> str:
    fault = f"{_setting(f)} is not set"
    if "cgroup" in f:
        renamed = f" (the driver's name for {f.text('named')})" if f.number("renamed") else ""
        fault = f"{f.text('cgroup')}{renamed} does not exist"
    return (
        f"{f.text('reservation')} is enforced, but {fault}. The kubelet does not create that "
        "cgroup, and will not start without it."
    )


def _memory_limited(f: Figures) -> str:
    limits = " and ".join(
        f"{path} to {f.mebibytes(name) if name in f else 'its reservation'}"
        for path, name in f.each("limit:").items()
    )
    return (
        f"Enforcing {f.text('reservations').replace(',', ' and ')} puts a hard memory limit on "
        f"the daemons: it holds {limits}. At the limit the kernel kills a daemon in that cgroup, "
        "however much memory the node has free."
    )


def _memory_limited_fix(f: Figures) -> str:
    if "managed_by" in f:
        return f"{f.text('managed_by')} sets this. `daemon-limit-near` tells when a kill is close."
    swaps = " and ".join(f"{n} with {n}-compressible" for n in f.text("reservations").split(","))
    return (
        f"In enforceNodeAllocatable, replace {swaps} (1.32 or later), which sets only a CPU "
        "weight. Or enforce only pods: they are kept out of the reservations either way. Then "
        "reboot the node, since the kubelet never removes a limit that it set."
    )


def _outside(f: Figures) -> str:
    broken = " ".join(
        f"{daemon} runs in {f.text(daemon)}, but {setting} is {f.text(name)}."
        for promise, name in f.each("promised:").items()
        for setting, _, daemon in [promise.partition(":")]
    )
    return (
        broken and f"{broken} The kubelet's limits and statistics then apply to the wrong cgroup."
    )


def _limit_near(f: Figures) -> str:
    largest = listed(f"{daemon} {f.mebibytes(name)}" for daemon, name in f.each("held:").items())
    return (
        f"{f.text('cgroup')} is {f.number('used') / f.number('limit'):.0%} full: "
        f"{f.mebibytes('used')} that cannot be reclaimed, under a limit of {f.mebibytes('limit')}"
        f"{' that the kubelet set' if f.number('enforced') else ''}. At the limit the kernel kills "
        f"a daemon in it.{f' Largest: {largest}.' if largest else ''}"
    )


def _limit_near_fix(f: Figures) -> str:
    if f.number("enforced"):
        return "Raise that reservation's memory, or enforce only its -compressible form and reboot."
    return "Raise or remove its MemoryMax=. The kubelet never removes a limit that it set."


def _drift(f: Figures) -> str:
    wrong = (
        f"{posixpath.dirname(file)} has {posixpath.basename(file)} {f.whole(name)}, "
        f"not {f.whole(f'{file}:expected')}"
        for file, name in f.each(suffix=":actual").items()
    )
    return (
        f"{listed(wrong, most=6)}. The kernel enforces these values, whatever the settings and "
        "the scheduler assume."
    )


WORDINGS = {
    "reserved-cgroups-same": Wording(_same, _SEPARATE),
    "reserved-cgroups-nested": Wording(_nested, _SEPARATE),
    "reserved-cgroup-not-sibling": Wording(
        _not_sibling,
        lambda f: (
            f"Name a cgroup directly under {f.text('kubepods_parent')}. The systemd driver nests "
            "a slice at each dash in its name, so choose one without."
        ),
    ),
    "reserved-cgroup-missing": Wording(
        _missing,
        lambda f: (
            f"Set {_setting(f)} to a cgroup that exists at boot, or take {f.text('reservation')} "
            "out of enforceNodeAllocatable."
        ),
    ),
    "reserved-not-enforced": Wording(
        lambda f: (
            f"Reserved but not enforced: {listed(f.text('reservations').split(','))}. Pods are "
            "kept out of that much, and nothing limits the daemons. This is the safe default."
        ),
        "None is needed. Enforcing puts a hard memory limit on the daemons, at which they are "
        "killed; the -compressible form of enforceNodeAllocatable sets only a CPU weight.",
    ),
    "daemon-memory-limited": Wording(_memory_limited, _memory_limited_fix),
    "daemon-outside-reserved-cgroup": Wording(
        _outside, "Set Slice= in the daemon's unit and restart it, or correct the setting."
    ),
    "daemon-limit-near": Wording(_limit_near, _limit_near_fix),
    "kubepods-drift": Wording(
        _drift,
        "Restart the kubelet, which writes them when it starts. If they drift again, look for a "
        "systemd drop-in (`systemctl cat kubepods.slice`) or a tuning agent.",
    ),
}
