"""Findings on the kubelet's settings, and on how much is reserved."""

from allocwatch.model.findings.figures import Figures, Wording, listed, mebibytes

_EXITS = "A kubelet with these settings exits at start, and its node goes NotReady."
_RECOMMEND = "`allocwatch recommend` gives values from measured use."


def _not_loadable(f: Figures) -> str:
    cause = f.text("cause")
    return f"{_EXITS} The cause: {cause}{'' if cause.endswith('?') else '.'}"


def _exceed_capacity(f: Figures) -> str:
    def amount(resource: str, what: str) -> str:
        name = f"{resource}:{what}"
        return f"{f.number(name):g} cores" if resource == "cpu" else f.mebibytes(name)

    over = listed(
        f"{amount(each, 'held_back')} of {each}, out of {amount(each, 'capacity')}"
        for each in f.each(suffix=":held_back")
    )
    return f"The reservations and the hard eviction threshold add up to {over}. {_EXITS}"


def _no_disk_eviction(f: Figures) -> str:
    cause = "There is no eviction threshold for disk space, so the kubelet"
    if f.text("known_from") == "node":
        cause = "The Node holds back no storage, so there is no hard nodefs.available threshold."
        cause += " Unless a soft or an imagefs one is set, the kubelet"
    return (
        f"{cause} never evicts for it. One pod can fill the disk, and then the runtime and the "
        "kubelet cannot write either."
    )


def _exceeded(f: Figures) -> str:
    sentences, seconds = [], f.whole("seconds")
    if "memory_by" in f:
        over = mebibytes(f.number("memory") - f.number("reserved_memory"))
        sentences.append(
            f"Daemons hold {f.mebibytes('memory')} that cannot be reclaimed, "
            f"{over} over their reservation ({f.text('memory_by')}). "
            "The machine fills before pods reach the kubepods limit, and can freeze in reclaim."
        )
    if "cpu_by" in f:
        sentences.append(
            f"Over {seconds} s daemons used {f.number('cpu'):.2f} cores against "
            f"{f.number('reserved_cpu'):g} reserved ({f.text('cpu_by')}), which a full node takes "
            "from pods."
        )
    return " ".join(sentences)


def _oversized(f: Figures) -> str:
    spare = mebibytes(f.number("reserved_memory") - f.number("memory"))
    return (
        f"Daemons now hold {f.mebibytes('memory')} of the {f.mebibytes('reserved_memory')} kept "
        f"for them. No pod can be scheduled into the other {spare}."
    )


WORDINGS = {
    "config-not-loadable": Wording(
        _not_loadable,
        "Correct the setting before the kubelet next starts. `journalctl -u kubelet` shows its "
        "own message.",
    ),
    "reservations-exceed-capacity": Wording(
        _exceed_capacity, "Lower kubeReserved or systemReserved, or use a larger machine or disk."
    ),
    "no-reservation": Wording(
        "No CPU or memory is reserved for daemons. The scheduler gives pods the whole machine, "
        "so a full node starves the kubelet and the runtime and goes NotReady.",
        f"Set kubeReserved and systemReserved. {_RECOMMEND}",
    ),
    "no-memory-eviction": Wording(
        "There is no memory eviction threshold, so the kubelet never evicts for memory. The "
        "node thrashes until the kernel's OOM killer picks a victim, without regard to priority.",
        "Add memory.available, such as 200Mi, to evictionHard. Naming any other signal there "
        "drops the default for this one.",
    ),
    "no-disk-eviction": Wording(
        _no_disk_eviction,
        "Add nodefs.available, nodefs.inodesFree and imagefs.available to evictionHard; the "
        "defaults are 10%, 5% and 15%. Naming any signal there drops the defaults of the others.",
    ),
    "reservation-exceeded": Wording(
        _exceeded,
        f"Fix the daemon if it leaks; else raise kubeReserved or systemReserved. {_RECOMMEND}",
    ),
    "reservation-oversized": Wording(
        _oversized,
        "Daemons need more with each pod, and in a busy period. `allocwatch recommend` sizes for "
        "a full node from measured use.",
    ),
}
