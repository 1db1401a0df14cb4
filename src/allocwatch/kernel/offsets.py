"""What the BPF programs need to know of this kernel's structs. Features, never versions."""

from collections.abc import Mapping

from allocwatch.kernel.btf import Btf

_POINTER = 8

_REQUIRED = {
    "TASK_CGROUPS": "task_struct.cgroups",
    "TASK_PID": "task_struct.pid",
    "TASK_TGID": "task_struct.tgid",
    "TASK_COMM": "task_struct.comm",
    "TASK_FLAGS": "task_struct.flags",
    "TASK_RECLAIM_STATE": "task_struct.reclaim_state",
    "TASK_ON_RQ": "task_struct.on_rq",
    "TASK_CFS_RQ": "task_struct.se.cfs_rq",
    "CFS_RQ_RQ": "cfs_rq.rq",
    "RQ_CPU": "rq.cpu",
    "RQ_CLOCK": "rq.clock",
    "RQ_CURR": "rq.curr",
    "RQ_NR_RUNNING": "rq.nr_running",
    "CSS_SET_DEFAULT": "css_set.dfl_cgrp",
    "CSS_SET_SUBSYS": "css_set.subsys",
    "CSS_CGROUP": "cgroup_subsys_state.cgroup",
    "CSS_PARENT": "cgroup_subsys_state.parent",
    "CGROUP_PARENT": "cgroup.self.parent",
    "CGROUP_SUBSYS": "cgroup.subsys",
    "CGROUP_KN": "cgroup.kn",
    "CGROUP_ROOT": "cgroup.root",
    "ROOT_HIERARCHY_ID": "cgroup_root.hierarchy_id",
    "ROOT_SUBSYS_MASK": "cgroup_root.subsys_mask",
    "KN_ID": "kernfs_node.id",
    "KN_NAME": "kernfs_node.name",
}

#: Each under every name that it has had. The programs do without those that are absent.
_OPTIONAL = {
    # CONFIG_SCHED_INFO
    "TASK_LAST_QUEUED": ["task_struct.sched_info.last_queued"],
    "TASK_RUN_DELAY": ["task_struct.sched_info.run_delay"],
    # Delayed dequeue, 6.12
    "TASK_SCHED_DELAYED": ["task_struct.se.sched_delayed"],
    # CONFIG_CFS_BANDWIDTH
    "CFS_RQ_THROTTLE_COUNT": ["cfs_rq.throttle_count"],
    "CFS_RQ_THROTTLED_TIME": [
        "cfs_rq.throttled_clock_pelt_time",
        "cfs_rq.throttled_clock_task_time",
    ],
    "CFS_RQ_THROTTLED_SELF_TIME": ["cfs_rq.throttled_clock_self_time"],
    # CONFIG_MEMCG
    "MEMCG_OOM_GROUP": ["mem_cgroup.oom_group"],
    "SCAN_CONTROL_MEMCG": ["scan_control.target_mem_cgroup"],
    "SCAN_CONTROL_RECLAIM_STATE": ["scan_control.reclaim_state"],
    # Renamed in 5.14
    "TASK_STATE": ["task_struct.__state", "task_struct.state"],
    # CONFIG_BLOCK. Since 5.12 a bio points at its partition, and no longer at its disk.
    "BIO_BDEV": ["bio.bi_bdev"],
    "BIO_DISK": ["bio.bi_disk"],
    "BIO_OPF": ["bio.bi_opf"],
    "BIO_SIZE": ["bio.bi_iter.bi_size"],
    "BDEV_DISK": ["block_device.bd_disk"],
    "DISK_MAJOR": ["gendisk.major"],
    "DISK_MINOR": ["gendisk.first_minor"],
    # CONFIG_BLK_CGROUP
    "BIO_BLKG": ["bio.bi_blkg"],
    "BLKG_BLKCG": ["blkcg_gq.blkcg"],
}

#: What sleepers.c needs, all or none.
_SLEEPERS = {
    "TASK_LAST_ARRIVAL": "task_struct.sched_info.last_arrival",
    "TASK_SWITCHES": "task_struct.nvcsw",
    "TASK_NAMEIDATA": "task_struct.nameidata",
    "TASK_FILES": "task_struct.files",
    "FILES_TABLE": "files_struct.fdt",
    "TABLE_SIZE": "fdtable.max_fds",
    "TABLE_FILES": "fdtable.fd",
    "FILE_INODE": "file.f_inode",
    "FILE_MOUNT": "file.f_path.mnt",
    "INODE_MODE": "inode.i_mode",
    "NAMEIDATA_MOUNT": "nameidata.path.mnt",
    "MOUNT_VFSMOUNT": "mount.mnt",
    "MOUNT_ID": "mount.mnt_id",
    "VFSMOUNT_SUPER": "vfsmount.mnt_sb",
    "SUPER_MAGIC": "super_block.s_magic",
    "SUPER_FROZEN": "super_block.s_writers.frozen",
    "SUPER_TYPE": "super_block.s_type",
    "TYPE_NAME": "file_system_type.name",
}
#: What inotify.c needs. Credentials have pointed at their user's counts since 5.14.
_INOTIFY = {
    "TASK_CRED": "task_struct.real_cred",
    "CRED_UCOUNTS": "cred.ucounts",
    "UCOUNTS_NAMESPACE": "ucounts.ns",
    "UCOUNTS_UID": "ucounts.uid",
    "UCOUNTS_COUNTS": "ucounts.ucount",
    "NAMESPACE_LEVEL": "user_namespace.level",
}
#: On x86-64 and arm64: where a system call's number and first argument are saved, and the calls
#: whose first argument is a file: read, write and their p and v forms, fstat, fsync,
#: fdatasync, ftruncate, getdents64, fallocate, sync_file_range and syncfs.
_CALLS = (
    (
        {"REGS_SYSCALL": "pt_regs.orig_ax", "REGS_FIRST": "pt_regs.di"},
        (0, 1, 17, 18, 19, 20, 295, 296, 327, 328, 5, 74, 75, 77, 217, 285, 277, 306),
    ),
    (
        {"REGS_SYSCALL": "pt_regs.syscallno", "REGS_FIRST": "pt_regs.orig_x0"},
        (63, 64, 67, 68, 65, 66, 69, 70, 286, 287, 80, 82, 83, 46, 61, 47, 84, 267),
    ),
)

#: The register of a function's first argument, on x86-64 and arm64.
_FIRST_ARGUMENT = ["pt_regs.di", "pt_regs.regs"]


class UnsupportedKernelError(Exception):
    pass


def controller_bits(btf: Btf) -> dict[str, int]:
    """Each controller's index in a task's css_set, and its bit in a hierarchy's mask."""
    return {name.removesuffix("_cgrp_id"): i for name, i in btf.enum("cgroup_subsys_id").items()}


def traces_real_time(btf: Btf) -> bool:
    """Linux 5.16 did, in the series that added `sum_block_runtime`.

    5.15's stable updates took that series' `task_struct.stats`, but not the tracing.
    """
    if btf.offset("sched_statistics.wait_start") is not None:
        return btf.offset("sched_statistics.sum_block_runtime") is not None
    # Without CONFIG_SCHEDSTATS that struct is empty. This map type is as old as the tracing.
    return "BPF_MAP_TYPE_BLOOM_FILTER" in btf.enum("bpf_map_type")


def kernel_defines(btf: Btf, controllers: Mapping[str, str | None]) -> dict[str, int]:
    """`controllers` names the v1 controller that gives identity to "cpu" and to "oom".

    None stands for the v2 hierarchy.
    """
    defines = {}
    for name, member in _REQUIRED.items():
        offset = btf.offset(member)
        if offset is None:
            raise UnsupportedKernelError(f"this kernel has no {member}")
        defines[name] = offset
    for name, members in _OPTIONAL.items():
        if (offset := _first(btf, members)) is not None:
            defines[name] = offset
    register, memcg = _first(btf, _FIRST_ARGUMENT), btf.offset("oom_control.memcg")
    if register is not None and memcg is not None:
        defines |= {"FIRST_ARGUMENT": register // _POINTER, "OOM_CONTROL_MEMCG": memcg}
    defines["TASK_IN_IOWAIT_BIT"] = btf.bit_offset("task_struct.in_iowait") or 0
    if not btf.tracepoint("mm_vmscan_memcg_reclaim_end"):
        defines.pop("SCAN_CONTROL_MEMCG", None)
    # Before 5.11 the queue came first.
    if arguments := btf.arguments("block_bio_queue"):
        meta = btf.enum("req_flag_bits")["__REQ_META"]
        defines |= {"BIO_ARGUMENT": arguments - 1, "REQ_META": 1 << meta}

    return defines | _iterator_defines(btf) | _hierarchy_defines(btf, controllers, defines)


def _hierarchy_defines(
    btf: Btf, controllers: Mapping[str, str | None], offsets: Mapping[str, int]
) -> dict[str, int]:
    bits, defines = controller_bits(btf), {}
    slots = {
        "CSS_SET_CPUACCT": controllers["cpu"],
        "CSS_SET_OOM": controllers["oom"],
        "CSS_SET_MEMORY": "memory",
    }
    for name, controller in slots.items():
        if controller is not None and controller in bits:
            defines[name] = offsets["CSS_SET_SUBSYS"] + _POINTER * bits[controller]
    if (cpu := controllers["cpu"]) in bits:
        defines["CGROUP_CPUACCT"] = offsets["CGROUP_SUBSYS"] + _POINTER * bits[cpu]
    defines["WATCHED_CONTROLLERS"] = sum({1 << bits[c] for c in controllers.values() if c})
    defines["WATCH_V2"] = int(None in controllers.values())
    return defines


def _iterator_defines(btf: Btf) -> dict[str, int]:
    defines = _all_or_none(btf, _SLEEPERS)
    # This helper came in 5.15.
    if "BPF_FUNC_task_pt_regs" in btf.enum("bpf_func_id"):
        for registers, calls in _CALLS:
            if found := _all_or_none(btf, registers):
                bits = sum(1 << call for call in calls)
                defines |= found | {f"FILE_CALLS_{i}": (bits >> 64 * i) % 2**64 for i in range(6)}
    kinds = btf.enum("ucount_type")
    if "UCOUNT_INOTIFY_WATCHES" in kinds and (found := _all_or_none(btf, _INOTIFY)):
        defines |= found | {
            f"UCOUNTS_{name}": found["UCOUNTS_COUNTS"] + _POINTER * kinds[f"UCOUNT_INOTIFY_{name}"]
            for name in ("INSTANCES", "WATCHES")
        }
    return defines


def _all_or_none(btf: Btf, members: Mapping[str, str]) -> dict[str, int]:
    found = {name: at for name, each in members.items() if (at := btf.offset(each)) is not None}
    return found if len(found) == len(members) else {}


def _first(btf: Btf, members: list[str]) -> int | None:
    return next((offset for m in members if (offset := btf.offset(m)) is not None), None)
