// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who held the CPU during a wait. docs/reference/measuring.md has the method and its error.
//
// Time is a grid of instants 2^GRAIN_SHIFT ns apart on the run queue's clock, and each CPU
// remembers who held it at the recent ones. A wait looks at every `stride`th instant that it
// covers. The stride grows with the run queue, so a longer queue brings no more work.

#ifdef TASK_LAST_QUEUED

#define SEGMENTS 512
#define MAX_STEPS 128

// `holder` had the CPU at every instant after the previous segment's end, up to `end`.
struct segment {
	u64 holder;
	u64 end;
};

struct history {
	u64 instant;
	u64 head;
	struct segment segments[SEGMENTS];
} __attribute__((aligned(64)));

struct pair {
	u64 waiter;
	u64 holder;
};

// Set by the reader.
struct sampling {
	// The stride, for each runnable task.
	u64 period;
	// Cgroups whose every instant is looked at.
	u64 exact[MAX_EXACT];
};

BPF_ARRAY(histories, struct history, CPUS);
BPF_ARRAY(sampling, struct sampling, 1);
// Nanoseconds since the reader last emptied it.
BPF_HASH(delays, struct pair, u64, MAX_PAIRS);

// `task` has held this CPU up to now. Idleness is nobody's, and so is all before the first call.
INLINE void note_holder(struct history *history, u64 task, u64 instant)
{
	struct segment *last = &history->segments[history->head % SEGMENTS];
	u64 holder = 0;

	if (instant == history->instant)
		return;
	if (history->instant && FIELD(u32, task, TASK_PID))
		holder = direct_id(cpu_cgroup(task));
	history->instant = instant;
	if (last->holder != holder || !last->end)
		last = &history->segments[++history->head % SEGMENTS];
	last->holder = holder;
	last->end = instant;
}

// All ones if a < b, else 0. The asm stops the compiler from making a branch of it, which the CPU
// would mispredict and the verifier would follow both ways.
INLINE u64 is_below(u64 a, u64 b)
{
	s64 difference = a - b;

	asm volatile("" : "+r"(difference));
	return difference >> 63;
}

// The oldest remembered segment that ends at `instant` or later.
INLINE u64 segment_at(struct history *history, u64 instant)
{
	u64 at = history->head;

#pragma unroll
	for (u64 step = SEGMENTS / 2; step; step /= 2)
		at -= step & is_below(instant - 1, history->segments[(at - step) % SEGMENTS].end);
	return at;
}

INLINE void add_delay(u64 waiter, u64 holder, u64 ns)
{
	struct pair pair = { .waiter = waiter, .holder = holder };
	u64 *total = delays.lookup(&pair);

	if (!total) {
		if (!delays.insert(&pair, &ns))
			return;
		// Another CPU may have won the insert.
		total = delays.lookup(&pair);
	}
	if (total)
		__sync_fetch_and_add(total, ns);
	else
		count_loss(LOSS_DELAY_INSERT);
}

INLINE u64 stride_for(u64 id, u64 rq, struct history *history, u64 first, u64 last)
{
	u64 least = (last - first) / MAX_STEPS + 1, stride, exact = 0;
	u32 zero = 0;
	struct sampling *settings = sampling.lookup(&zero);

	if (!settings)
		return least;
#pragma unroll
	for (int i = 0; i < MAX_EXACT; i++)
		exact |= is_below(settings->exact[i] ^ id, 1);
	if (exact)
		return history->segments[(history->head - MAX_STEPS) % SEGMENTS].end > first ? least : 1;
	stride = settings->period * FIELD(u32, rq, RQ_NR_RUNNING);
	return stride > least ? stride : least;
}

// Cgroup `id` waited at the instants after `first`, up to `now`.
INLINE void charge_holders(struct account *account, u64 id, u64 rq, struct history *history,
			   u64 first, u64 now)
{
	u64 last = now >> GRAIN_SHIFT, stride = stride_for(id, rq, history, first, last);
	// The clock's low bits, well mixed, place the instants at random.
	u64 skip = (now * 0x9e3779b97f4a7c15 >> 32) * stride >> 32, samples;
	s64 instant = last - skip;

	if (instant <= (s64)first)
		return;
	samples = (instant - first - 1) / stride + 1;
	__sync_fetch_and_add(&account->samples, samples);
	__sync_fetch_and_add(&account->sampled_ns, samples * stride << GRAIN_SHIFT);
#pragma nounroll
	for (int i = 0; i < MAX_STEPS && instant > (s64)first; i++) {
		u64 at = segment_at(history, instant), covered;
		u64 holder = history->segments[at % SEGMENTS].holder;
		u64 begin = history->segments[(at - 1) % SEGMENTS].end;

		// The CPU changed hands too often to remember, so it was others who held it.
		if (begin >= instant) {
			holder = FORGOTTEN;
			begin = first;
		}
		if (begin < first)
			begin = first;
		covered = ((instant - begin - 1) / stride + 1) * stride;
		if (holder)
			add_delay(id, holder, covered << GRAIN_SHIFT);
		instant -= covered;
	}
}

#endif
