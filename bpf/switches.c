// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The two moments at which a wait ends: the task gets the CPU, or is moved to another. The sleep
// before the wait is counted then too, which saves a program on wakeups.

#ifdef TASK_LAST_QUEUED

#define TASK_ON_RQ_MIGRATING 2

int on_sched_migrate_task(u64 *ctx)
{
	u64 task = ctx[0], rq = run_queue(task), run_delay = FIELD(u64, task, TASK_RUN_DELAY), now;
	u32 pid = FIELD(u32, task, TASK_PID);
	struct ledger *ledger = ledger_of(rq);
	struct mark *mark = mark_of(pid);
	u64 noted, waited, asleep;

	if (!ledger || !mark)
		return 0;
	noted = mark->run_delay;
	if (!is_own(noted, pid))
		return 0;
	waited = since_note(noted, run_delay);
	asleep = noted & NOTE_FLAG;
#ifdef TASK_SCHED_DELAYED
	// Since 6.12 a sleeper can stay queued, and moving it starts a wait that is really sleep.
	asleep |= FIELD(u8, task, TASK_SCHED_DELAYED);
#endif
	mark->run_delay = note(pid, run_delay, asleep);
	// Only while a queued task is moved is the lock of the queue that it leaves held. on_rq is
	// an int in some kernels and a byte in others; the low byte does for both.
	if (!waited || asleep || FIELD(u8, task, TASK_ON_RQ) != TASK_ON_RQ_MIGRATING)
		return 0;
	now = FIELD(u64, rq, RQ_CLOCK);
	fold_if_due(ledger, now, -1);
	note_holder(ledger, FIELD(u64, rq, RQ_CURR), now >> GRAIN_SHIFT);
	if (waited < now) {
		end_sleep(ledger, task, pid, mark, now - waited);
		charge_wait(task, ledger, rq, now - waited, now);
	}
	return 0;
}

INLINE void end_wait(u64 prev, u64 next, u32 pid, u64 now, u64 rq, struct ledger *ledger)
{
	u64 since = FIELD(u64, next, TASK_LAST_QUEUED), noted;
	struct mark *mark;

	note_holder(ledger, prev, now >> GRAIN_SHIFT);
	mark = pid ? mark_of(pid) : NULL;
	if (!mark)
		return;
	if (!since)
		since = now;
	noted = mark->run_delay;
	// The kernel adds this wait to run_delay only after the tracepoint.
	mark->run_delay = note(pid, FIELD(u64, next, TASK_RUN_DELAY) + now - since, 0);
	if (noted & NOTE_FLAG && is_own(noted, pid))
		since = now;
	end_sleep(ledger, next, pid, mark, since);
	charge_wait(next, ledger, rq, since, now);
}

#endif

int on_sched_switch(u64 *ctx)
{
	u64 next = ctx[2], rq = run_queue(next), now = FIELD(u64, rq, RQ_CLOCK);
	u32 pid = FIELD(u32, next, TASK_PID);
	struct ledger *ledger = ledger_of(rq);

	if (!ledger)
		return 0;
	fold_if_due(ledger, now, is_below(0, pid));
#ifdef TASK_LAST_QUEUED
	u8 preempted = ctx[0];

	if (!preempted)
		begin_sleep(ctx[1], now);
	end_wait(ctx[1], next, pid, now, rq, ledger);
#endif
	return 0;
}
