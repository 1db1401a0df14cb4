"""What the kubelet's and the scheduler's messages about a pod mean."""

import re
from collections.abc import Iterator

from allocwatch.model.budgets.node import Resources
from allocwatch.model.budgets.quantity import quantity, roughly

_GI = 2**30
_AMOUNT = r"\d{1,20}(?:\.\d{1,9})?(?:[KMGT]i|[kMGTm])?\b"
_CONTAINER = (
    rf"Container (\S{{1,100}}) was using ({_AMOUNT}), "
    rf"(?:request is|which exceeds its request of) ({_AMOUNT})"
)
_LOW = (
    r"(?=[Ll]ow on resource|Container \S{1,100} was using \d)"
    r"(?:[Ll]ow on resource: \[?(?P<resource>[\w-]{1,30})]?\.? ?)?"
    rf"(?:Threshold quantity: (?P<threshold>{_AMOUNT}), available: (?P<left>-?{_AMOUNT})\.? ?)?"
    rf"(?:{_CONTAINER}(?:, has larger consumption of (?P<of>[\w-]{{1,30}}))?\.? ?)*"
)
_OWN_LIMIT = "That is the pod's own limit, and says nothing of the node's free space."
#: A message, and what it means. `{0}` is its first group.
_MEANINGS = {
    r"ephemeral local storage usage exceeds the total limit of containers (\w+)": (
        f"A pod was evicted for holding over {{0}} in logs, emptyDirs and layers. {_OWN_LIMIT}"
    ),
    r"Container (\S+) exceeded its local ephemeral storage limit \W*(\w+)": (
        f"A pod was evicted because {{0}} held over {{1}} in logs and its layer. {_OWN_LIMIT}"
    ),
    r"Usage of EmptyDir volume \W*([\w.-]+)\W* exceeds the limit \W*(\w+)": (
        f"A pod was evicted because its emptyDir {{0}} passed its sizeLimit of {{1}}. {_OWN_LIMIT}"
    ),
    r"[Tt]he node had condition: \[?(\w+)": (
        "A pod was turned away before it ran, because the node was already under {0}. That pod "
        "is not the cause."
    ),
    r"have enough resource: ([\w-]+), requested: (\d+), used: (\d+), capacity: (\d+)": (
        "The kubelet turned a pod away: it requests {1} of {0}, other pods request {2}, and "
        'Allocatable is {3}. The message calls these "used" and "capacity", but real use plays '
        "no part."
    ),
    r"Insufficient (cpu|memory|ephemeral-storage)\b": (
        '"Insufficient {0}" means that the pod\'s request is more than Allocatable less the '
        "other pods' requests. The scheduler never looks at real use, so an idle node can be full."
    ),
    r"[Rr]eason\W{1,20}OOMKilled": (
        "OOMKilled is a kill by the kernel, and no eviction. It is most often the container's own "
        "memory limit, but the status is the same when the node ran out. The node's kernel log "
        "tells which: `dmesg | allocwatch whois -`."
    ),
    r"manager: (?:must evict pod\(s\)|attempting) to reclaim\W+(?:resourceName\W+)?([\w-]+)": (
        "The kubelet found {0} past an eviction threshold. That goes by real use, of the node or "
        "of all pods together, and not by requests."
    ),
    r"invalid Node Allocatable configuration\. Resource \W*([\w-]+)": (
        "The kubelet does not start, because the reservations and the hard threshold for {0} add "
        "up to more than the capacity. Lower them."
    ),
}
_ANY = re.compile("|".join((_LOW, *_MEANINGS)))
_MOST = 5


def find(text: str) -> tuple[str, ...]:
    """The messages in any text, however its lines were folded."""
    joined = " ".join(re.sub(r"\\ *\n\s*\\?", "", text).split())
    return tuple(dict.fromkeys(filter(None, (each[0].strip() for each in _ANY.finditer(joined)))))


def meanings(messages: tuple[str, ...], capacity: Resources) -> Iterator[str]:
    told = list(dict.fromkeys(_meaning(each, capacity) for each in messages))
    yield from told[:_MOST]
    if told[_MOST:]:
        yield f"{len(told) - _MOST} more such messages are not shown."


def _meaning(message: str, capacity: Resources) -> str:
    for pattern, meaning in _MEANINGS.items():
        if found := re.match(pattern, message):
            return meaning.format(*(each[:100] for each in found.groups()))
    low = re.match(_LOW, message)
    return " ".join(_eviction(low, capacity)) if low else message


def _amount(text: str) -> float:
    return 0 if text.startswith("-") else float(quantity(text, "The eviction message"))


def _eviction(low: re.Match[str], capacity: Resources) -> Iterator[str]:
    resource = low["resource"] or low["of"] or "a resource"
    whole = {"memory": capacity.memory, "ephemeral-storage": capacity.ephemeral_storage}
    shown = roughly if resource in whole else "{:.0f}".format
    lead = f"The kubelet evicted a pod because the node was low on {resource}"
    threshold = _amount(low["threshold"]) if low["threshold"] else None
    if threshold is None:
        yield f"{lead}."
    else:
        left = shown(_amount(low["left"]))
        yield f"{lead}: {left} was left, under its threshold of {shown(threshold)}."
    if resource == "ephemeral-storage":
        yield "That is the whole filesystem, with images and the OS, and no limit of the pod's."
    elif resource == "memory":
        yield "That is no limit of the pod's."
    above = []
    for name, used, request in re.findall(_CONTAINER, low[0])[:_MOST]:
        above.append(max(0, _amount(used) - _amount(request)))
        yield (
            f"Container {name} used {roughly(_amount(used))}"
            + (
                f", {roughly(above[-1])} above its request of {roughly(_amount(request))}."
                if _amount(request)
                else " and requests none."
            )
        )
    if above:
        yield _blame(sum(above), resource, threshold, whole.get(resource))
    elif resource in whole:
        yield "The message names no container above its request, so it does not show the cause."


def _blame(above: float, resource: str, threshold: float | None, capacity: int | None) -> str:
    """The kubelet evicts whoever ranks first, which need not be whoever took the most."""
    # A tenth of the node. A disk's threshold is about that, and memory's is far less.
    much = capacity / 10 if capacity else threshold
    if resource == "memory" and not capacity:
        much = max(10 * (threshold or 0), 4 * _GI)
    if much and above >= much:
        return "So this pod is the likely cause: set its request to what it needs, and a limit."
    order = "Pods above their request go first, by priority and then by how far above they are"
    if above < (much or 4 * _GI) / 40:
        return f"That is too little to be the cause. {order}; look for what else filled the node."
    return f"{order}. A request that covers its use would protect it; the cause may lie elsewhere."
