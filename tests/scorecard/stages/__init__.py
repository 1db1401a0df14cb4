"""The incidents and quiet periods, in the order in which they run.

Each acts on the node and yields the kernel's evidence that it happened. None looks at allocwatch.
"""

from tests.scorecard.stages import cpu, disks, litmus, memory, ordinary

# Stages of one cause are kept apart, so that one harm does not run on into the next.
STAGES = {
    stage.name: stage
    for stage in (
        *(ordinary.pods_starting, disks.two_volumes, litmus.node_cpu_hog, litmus.pod_io_stress),
        *(litmus.pod_cpu_hog, disks.waits_on_another_disk, cpu.replicas_hog_cpu, disks.two_disks),
        *(ordinary.own_limits, disks.two_causes, ordinary.image_import, disks.reader_fills_disk),
        *(cpu.daemon_hogs_cpu, disks.writer_fills_disk, ordinary.idle, disks.slow_disk),
        *(ordinary.kubelet_restart, memory.thrashing, litmus.pod_memory_hog),
        *(memory.pod_leaks, memory.daemon_leaks),
    )
}
