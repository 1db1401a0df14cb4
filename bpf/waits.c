// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Run-queue waits, and the part of them that was throttling.
//
// A wait is charged one grain for each instant of the grid in holders.c that it covers. So a long
// wait is exact, and a short one is sampled and mostly costs nothing.

#ifdef TASK_LAST_QUEUED

#define MAX_THROTTLED_QUEUES 16384

struct queue {
	u64 id;
	u64 cpu;
};

struct release {
	u64 throttled_ns;
	u64 seen_at;
};

BPF_TABLE("lru_hash", struct queue, struct release, releases, MAX_THROTTLED_QUEUES);

// When the task's queue was first seen running after its last throttling; 0 if it never was.
// No tracepoint marks a release, but the queue's total of throttled time grows at each.
INLINE u64 released_at(u64 task, u64 id, u64 cpu, u64 now)
{
#ifdef CFS_RQ_THROTTLED_TIME
	u64 cfs_rq = FIELD(u64, task, TASK_CFS_RQ);
	struct queue queue = { .id = id, .cpu = cpu };
	struct release fresh = { FIELD(u64, cfs_rq, CFS_RQ_THROTTLED_TIME), now }, *known;

	if (FIELD(u32, cfs_rq, CFS_RQ_THROTTLE_COUNT))
		return now;
#ifdef CFS_RQ_THROTTLED_SELF_TIME
	fresh.throttled_ns += FIELD(u64, cfs_rq, CFS_RQ_THROTTLED_SELF_TIME);
#endif
	if (!fresh.throttled_ns)
		return 0;
	known = releases.lookup(&queue);
	if (known && known->throttled_ns == fresh.throttled_ns)
		return known->seen_at;
	if (releases.update(&queue, &fresh))
		count_loss(LOSS_RELEASE_INSERT);
	return now;
#else
	return 0;
#endif
}

INLINE void count_wait(struct tally *tally, u64 ns)
{
	u64 bucket = 0;

#pragma unroll
	for (int i = 0; i < WAIT_BUCKETS - 1; i++)
		bucket += is_below((u64)FIRST_BUCKET_NS << 2 * i, ns) & 1;
	tally->histogram[bucket]++;
	tally->histogram_ns += ns;
}

// The task waited from `since` to `now` on the run queue whose ledger this is.
INLINE void charge_wait(u64 task, struct ledger *ledger, u64 rq, u64 since, u64 now)
{
	u64 first = since >> GRAIN_SHIFT, last = now >> GRAIN_SHIFT, released;
	struct tally *tally;

	if (first >= last)
		return;
	tally = tally_of(ledger, task);
	released = released_at(task, tally->id, FIELD(u32, rq, RQ_CPU), now);
	if (RARELY(released > since && released <= now)) {
		struct account *account = account_of(tally->id, tally->overflow);

		since = released;
		if (account)
			__sync_fetch_and_add(&account->throttled_ns,
					     ((since >> GRAIN_SHIFT) - first) << GRAIN_SHIFT);
		first = since >> GRAIN_SHIFT;
	}
	tally->waited += last - first;
	if ((now - since) >> GRAIN_SHIFT)
		count_wait(tally, now - since);
	charge_holders(ledger, tally, rq, first, now);
}

#endif
