"""Findings on how the CPU is divided."""

import posixpath
import shlex

from allocwatch.model.findings.figures import Figures, Wording, listed


def weight_command(path: str, weight: int, v2: bool) -> str:
    """systemd applies the property at once, and keeps it in a drop-in under /etc."""
    setting = f"{'CPUWeight' if v2 else 'CPUShares'}={weight}"
    return shlex.join(("systemctl", "set-property", posixpath.basename(path), setting))


def _not_capped(f: Figures) -> str:
    return (
        f"Pods can use more than the {f.number('allocatable'):g} Allocatable cores, up to all "
        f"{f.number('capacity'):g}: kubepods has a weight and no quota. This borrowing is harmless "
        "unless a daemon waits."
    )


def _short(f: Figures) -> bool:
    return f.number("daemons_cores") < f.number("reserved")


def _mismatch(f: Figures) -> str:
    rivals = listed(f"{path} {f.whole(name)}" for path, name in f.each("weight:").items())
    return (
        f"When all want CPU, daemons get {f.number('daemons_cores'):.2f} cores "
        f"({f.number('reserved'):g} reserved) and pods {f.number('pods_cores'):.2f} "
        f"({f.number('allocatable'):g} Allocatable): kubepods weighs {f.whole('pods_weight')} "
        f"against {rivals}. "
        + ("The reservation does not hold." if _short(f) else "Busy daemons crowd out pods.")
    )


def _mismatch_fix(f: Figures) -> str:
    if "daemons_cores_after" in f:
        then = f.number("daemons_cores_after")
        first = "First check with `allocwatch recommend` that enough CPU is reserved. "
        fix = f"{_steps(f)} When all want CPU, daemons then get {then:.2f} cores."
        return first * (then < f.number("daemons_cores")) + fix
    if "managed_by" in f:
        return f"{f.text('managed_by')} takes no setting for these weights. " + (
            "Leave the difference unrequested, and give busy pods CPU limits."
            if _short(f)
            else "It matters only while daemons are busy: `allocwatch top` shows who waits."
        )
    if "no_change" not in f:
        return "Run `allocwatch audit` on the node: it works out the weights, and the command."
    if f.text("no_change") == "too-little-reserved":
        return (
            "Reserve the CPU that the daemons need first: a weight for today's reservation "
            "would starve them. `allocwatch recommend` gives the figures and their weights."
        )
    return (
        "No change could be checked for this node. Mend its other findings first, and give "
        "--kubelet-config if its settings are unknown. The daemons' cgroups together should weigh "
        "kubepods' weight x reserved / Allocatable."
    )


def _steps(f: Figures) -> str:
    steps, v2 = [], f.number("cgroup_version") == 2
    if f.number("restart"):
        values = " and ".join(f"{what} to {f.text(n)}" for what, n in f.each("set:").items())
        steps.append(f"{f'Set {values}, and restart' if values else 'Restart'} the kubelet.")
    if weights := f.each("new_weight:"):
        commands = (weight_command(path, int(f.number(n)), v2) for path, n in weights.items())
        quoted = " and ".join(f"`{each}`" for each in commands)
        steps.append(f"{'Then run' if steps else 'Run'} {quoted}, here and on each new node.")
    return " ".join(steps)


def _qos_drift(f: Figures) -> str:
    told = listed(
        f"{f.text(f'{qos}_cgroup')} has {f.text('file')} {actual}, not {expected}"
        for qos, name in f.each(suffix="_actual").items()
        if (actual := f.whole(name)) != (expected := f.whole(f"{qos}_expected"))
    )
    if "besteffort_share" not in f:
        return f"{told}."
    share, right = f.number("besteffort_share"), f.number("expected_share")
    return (
        f"{told}. When both tiers are busy, BestEffort pods get {share:.1%} of their CPU and "
        f"Burstable pods {1 - share:.1%}, where it should be {right:.1%} and {1 - right:.1%}."
    )


WORDINGS = {
    "cpu-not-capped": Wording(
        _not_capped,
        "None is needed. `allocwatch top` shows whether a daemon waited; CPU limits cap a pod.",
    ),
    "cpu-weight-mismatch": Wording(_mismatch, _mismatch_fix),
    "qos-weight-drift": Wording(
        _qos_drift,
        "The kubelet rewrites these every minute. If this lasts longer, find what overwrites "
        "them (`systemctl cat` on the slice, or a tuning agent), then restart the kubelet.",
    ),
}
