// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Waits that have not ended. The reader runs this over all tasks, once a sample.

#if defined(TASK_LAST_QUEUED) && defined(MOUNT_ID)

#define TASK_INTERRUPTIBLE 0x1
#define LONG_WAIT_NS 2000000000
#define FUSE_MAGIC 0x65735546
#define FILE_TYPE 0170000
#define REGULAR_FILE 0100000
#define DIRECTORY 0040000

struct sleeper {
	u64 cgroup;
	// The same count at two looks means the same sleep.
	u64 switches;
	// Exact if it is timed. Otherwise this is since it last got a CPU, which can be longer.
	u64 asleep_ns;
	u32 tid;
	// As in /proc/PID/mountinfo, or 0 if its system call names no mount.
	u32 mount;
	u8 frozen;
	u8 io;
	// end_sleep() will add the whole of it to the stalls.
	u8 timed;
	// It waits for a CPU, and is not asleep.
	u8 runnable;
	u8 unused[4];
	char filesystem[COMM_SIZE];
	char comm[COMM_SIZE];
};

#ifdef REGS_SYSCALL
// FILE_CALLS_n has a bit for each system call from 64 * n on.
#define IN_WORD(n) (call / 64 == n && (u64)FILE_CALLS_##n >> call % 64 & 1)

INLINE int takes_descriptor(u32 call)
{
	return IN_WORD(0) || IN_WORD(1) || IN_WORD(2) || IN_WORD(3) || IN_WORD(4) || IN_WORD(5);
}

// The vfsmount of the file or directory that the task is reading, writing or syncing, or 0.
INLINE u64 mount_of_descriptor(u64 task)
{
	u64 regs = bpf_task_pt_regs((void *)task), table, file;
	u32 fd, type;

	if (!takes_descriptor(peek32(regs + REGS_SYSCALL)))
		return 0;
	fd = peek32(regs + REGS_FIRST);
	table = peek(peek(task + TASK_FILES) + FILES_TABLE);
	if (fd >= peek32(table + TABLE_SIZE))
		return 0;
	file = peek(peek(table + TABLE_FILES) + 8 * (u64)fd);
	type = peek32(peek(file + FILE_INODE) + INODE_MODE) & FILE_TYPE;
	return type == REGULAR_FILE || type == DIRECTORY ? peek(file + FILE_MOUNT) : 0;
}
#else
#define mount_of_descriptor(task) 0
#endif

// An idle CPU's clock stands still, and the reader's does not.
INLINE u64 reader_clock(void)
{
	return peek(peek(peek(bpf_get_current_task() + TASK_CFS_RQ) + CFS_RQ_RQ) + RQ_CLOCK);
}

INLINE int write_sleeper(u64 *ctx, u64 task, struct sleeper *sleeper)
{
	sleeper->tid = FIELD(u32, task, TASK_PID);
	sleeper->cgroup = direct_id(cpu_css(task));
	sleeper->switches = FIELD(u64, task, TASK_SWITCHES);
	bpf_probe_read_kernel(sleeper->comm, COMM_SIZE, (void *)(task + TASK_COMM));
	bpf_seq_write((void *)FIELD(u64, ctx[0], 0), sleeper, sizeof(*sleeper));
	return 0;
}

int each_sleeper(u64 *ctx)
{
	u64 task = ctx[1], lookup, mount, super, now, noted, arrived;
	struct sleeper sleeper = {};
	struct mark *mark;
	u32 state, pid;

	if (!task || FIELD(u32, task, TASK_FLAGS) & PF_KTHREAD)
		return 0;
	state = FIELD(u32, task, TASK_STATE);
	if (!state) {
		arrived = FIELD(u64, task, TASK_LAST_QUEUED);
		sleeper.asleep_ns = reader_clock() - arrived;
		sleeper.runnable = arrived && (s64)sleeper.asleep_ns >= LONG_WAIT_NS;
		return sleeper.runnable ? write_sleeper(ctx, task, &sleeper) : 0;
	}
	if (!(state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE)) || state & TASK_NOLOAD)
		return 0;
	lookup = peek(task + TASK_NAMEIDATA);
	mount = lookup ? peek(lookup + NAMEIDATA_MOUNT) : mount_of_descriptor(task);
	super = mount ? peek(mount + VFSMOUNT_SUPER) : 0;
	// A wait for a FUSE daemon is the one that any signal can end.
	if (state & TASK_INTERRUPTIBLE && (!super || peek32(super + SUPER_MAGIC) != FUSE_MAGIC))
		return 0;

	sleeper.io = peek32(task + TASK_IN_IOWAIT_BIT / 8) >> TASK_IN_IOWAIT_BIT % 8 & 1;
	if (super) {
		sleeper.mount = peek32(mount - MOUNT_VFSMOUNT + MOUNT_ID);
		sleeper.frozen = (u16)peek32(super + SUPER_FROZEN) != 0;
		bpf_probe_read_kernel_str(sleeper.filesystem, COMM_SIZE,
					  (void *)peek(peek(super + SUPER_TYPE) + TYPE_NAME));
	}

	now = reader_clock();
	pid = FIELD(u32, task, TASK_PID);
	mark = mark_of(pid);
	noted = mark ? mark->sleep : 0;
	arrived = FIELD(u64, task, TASK_LAST_ARRIVAL);
	if (is_own(noted, pid)) {
		sleeper.asleep_ns = since_note(noted, now);
		sleeper.timed = sleeper.io || !(noted & NOTE_FLAG);
	} else if (now > arrived) {
		sleeper.asleep_ns = now - arrived;
	}
	return write_sleeper(ctx, task, &sleeper);
}

#endif
