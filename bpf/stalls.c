// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Time that tasks lose to memory reclaim and to uninterruptible sleep. None of it needs PSI.

#ifdef TASK_LAST_QUEUED

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_WAKEKILL 0x100
#define TASK_NOLOAD 0x400
#define MAX_RECLAIMERS 4096

struct stall {
	u64 id;
	// STALL_IO, STALL_OTHER, or STALL_RECLAIM with the id of the cgroup that was at its limit.
	u64 reason;
};

// Nanoseconds since the reader last emptied it.
BPF_HASH(stalls, struct stall, u64, MAX_STALLS);
// When each thread that is in reclaim began.
BPF_HASH(reclaimers, u32, u64, MAX_RECLAIMERS);

INLINE void add_stall(u64 id, u64 reason, u64 ns)
{
	struct stall stall = { .id = id, .reason = reason };
	u64 zero = 0, *total = stalls.lookup_or_try_init(&stall, &zero);

	if (total)
		__sync_fetch_and_add(total, ns);
	else
		count_loss(LOSS_STALL_INSERT);
}

// The task is leaving its CPU of its own accord. A sleep within reclaim is counted as reclaim.
INLINE void begin_sleep(u64 task, u64 now)
{
	u32 state = FIELD(u32, task, TASK_STATE), pid;
	struct mark *mark;

	if ((state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) != TASK_UNINTERRUPTIBLE)
		return;
	if (FIELD(u32, task, TASK_FLAGS) & PF_KTHREAD || FIELD(u64, task, TASK_RECLAIM_STATE))
		return;
	pid = FIELD(u32, task, TASK_PID);
	mark = mark_of(pid);
	if (mark)
		mark->sleep = note(pid, now, state & TASK_WAKEKILL);
}

// The task was woken at `woken`, and has not run since.
INLINE void end_sleep(struct ledger *ledger, u64 task, u32 pid, struct mark *mark, u64 woken)
{
	u64 noted = mark->sleep, ns;
	u32 io;

	if (!is_own(noted, pid))
		return;
	mark->sleep = 0;
	ns = since_note(noted, woken);
	// The verifier allows no direct load of a bit field.
	io = peek32(task + TASK_IN_IOWAIT_BIT / 8) >> TASK_IN_IOWAIT_BIT % 8 & 1;
	// Other killable sleeps are for vfork, the lock on an address space, or a network filesystem.
	if (ns && (io || !(noted & NOTE_FLAG)))
		add_stall(id_of(ledger, task), io ? STALL_IO : STALL_OTHER, ns);
}

// A pass of reclaim can be short, so the clock is read last here and first at the end.
INLINE int begin_reclaim(void)
{
	u32 pid = bpf_get_current_pid_tgid();
	u64 zero = 0, *began = reclaimers.lookup_or_try_init(&pid, &zero);

	if (began)
		*began = bpf_ktime_get_ns();
	else
		count_loss(LOSS_STALL_INSERT);
	return 0;
}

// `limit` is 0 for the machine's own memory.
INLINE int end_reclaim(u64 now, u64 limit)
{
	u32 pid = bpf_get_current_pid_tgid();
	u64 *began = reclaimers.lookup(&pid);

	if (!began)
		return 0;
	add_stall(cgroup_id(current_cpu_cgroup()), STALL_RECLAIM | limit, now - *began);
	reclaimers.delete(&pid);
	return 0;
}

RAW_TRACEPOINT_PROBE(mm_vmscan_direct_reclaim_begin)
{
	return begin_reclaim();
}

RAW_TRACEPOINT_PROBE(mm_vmscan_direct_reclaim_end)
{
	return end_reclaim(bpf_ktime_get_ns(), 0);
}

#ifdef SCAN_CONTROL_MEMCG
RAW_TRACEPOINT_PROBE(mm_vmscan_memcg_reclaim_begin)
{
	return begin_reclaim();
}

// Not every kernel's tracepoint says whose limit it is. The scan's control block does, and the
// task points into it.
RAW_TRACEPOINT_PROBE(mm_vmscan_memcg_reclaim_end)
{
	u64 now = bpf_ktime_get_ns();
	u64 scan = peek(bpf_get_current_task() + TASK_RECLAIM_STATE) - SCAN_CONTROL_RECLAIM_STATE;

	return end_reclaim(now, cgroup_id(peek(peek(scan + SCAN_CONTROL_MEMCG) + CSS_CGROUP)));
}
#endif

#endif
