"""Rules on the pods' cgroups and requests."""

import posixpath

from allocwatch.model.audit.facts import Facts, UncheckedError, Verdict
from allocwatch.model.findings.figures import listed
from allocwatch.model.samples.cgroup_role import classify, within

CROWDED_SHARE = 0.3
#: A few pod cgroups without a pod may only be on their way out.
MANY_LEAKED, MANY_DYING = 10, 1000


def _title(facts: Facts, uid: str | None) -> str:
    pod = facts.named.get(uid or "")
    return f"{pod.namespace}/{pod.name}" if pod else str(uid)


def pods_outside_kubepods(facts: Facts) -> Verdict | None:
    kubepods = facts.need_kubepods()
    outside = {
        path: each.place.pod_uid
        for path, each in facts.need_layout().pods().items()
        if not within(path, kubepods) and each.tasks != 0
        # A cluster inside a container, such as kind, has a kubepods of its own.
        if not _in_container(posixpath.dirname(path).removeprefix(posixpath.dirname(kubepods)))
    }
    if not outside:
        return None
    uids, parent = dict.fromkeys(outside.values()), posixpath.dirname(min(outside))
    names = listed(_title(facts, uid) for uid in uids)
    return Verdict(
        "critical",
        {"pods": len(uids), "under": parent, "kubepods": kubepods, "names": names},
    )


def _in_container(path: str) -> bool:
    return any(classify(part).container_id for part in path.split("/"))


def system_pods_crowd_node(facts: Facts) -> Verdict | None:
    asked = facts.requested.kube_system if facts.requested else None
    allocatable = facts.node.allocatable
    if asked is None or asked.memory is None or asked.cpu is None:
        raise UncheckedError("the pods' requests are not known; give --pods")
    if not (allocatable.cpu or allocatable.memory):
        raise UncheckedError("Allocatable is not known; give --node or --kubelet-config")
    memory = asked.memory / allocatable.memory if allocatable.memory else None
    cpu = asked.cpu / allocatable.cpu if allocatable.cpu else None
    shares = {"memory": memory, "cpu": cpu}
    crowded = [name for name, share in shares.items() if share and share >= CROWDED_SHARE]
    if not crowded:
        return None
    return Verdict(
        "warning",
        {"memory": asked.memory, "memory_share": memory, "cpu": asked.cpu, "cpu_share": cpu}
        | {"crowded": ",".join(crowded)},
    )


def leaked_cgroups(facts: Facts) -> Verdict | None:
    layout, specs = facts.need_layout(), facts.specs
    pods, known = layout.pods().values(), specs is not None or bool(facts.named)
    # A static pod can run without its mirror, but it has a log folder.
    leaked = {
        each.place.pod_uid
        for each in pods
        if (uid := each.place.pod_uid or "") not in (specs or ()) or (specs and specs[uid].finished)
        if each.tasks == 0 or (known and uid not in facts.named)
    }
    dying = layout.dying or 0
    if not leaked and dying < MANY_DYING:
        if not known and any(each.tasks is None for each in pods):
            raise UncheckedError("the node's pods are not known; give --pods")
        return None
    return Verdict(
        "warning" if len(leaked) >= MANY_LEAKED or dying >= MANY_DYING else "info",
        {"leaked": len(leaked), "dying": layout.dying},
    )
