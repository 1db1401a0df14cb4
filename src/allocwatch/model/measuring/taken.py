"""CPU time that no task got: the hypervisor's, and the interrupts'."""

from allocwatch.model.felt import Cause
from allocwatch.model.report import Consumer, MachineReport


def lost_to_takers(machine: MachineReport, consumer: Consumer) -> dict[Cause, float]:
    """Seconds per second. The kernel counts these by CPU, so each task is taken to lose its part.

    That is never more than it waited: on an idle node they take CPUs that nobody wanted.
    """
    steal, irq, waited = machine.steal or 0, machine.irq or 0, consumer.cpu.waited
    if not (waited and (taken := steal + irq)):
        return {}
    tasks, used = machine.tasks_cores or 0, consumer.cpu.used or 0
    running = used * taken / max(tasks, used) if used else 0
    lost = min(waited, running + waited * taken / (tasks + taken))
    return {"steal": lost * steal / taken, "irq": lost * irq / taken}
