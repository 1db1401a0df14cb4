// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who held the CPU during a wait. docs/reference/measuring.md has the method and its error.
//
// Time is a grid of instants 2^GRAIN_SHIFT ns apart on the run queue's clock, and each CPU
// remembers who held it at the recent ones. A wait looks at every `stride`th instant that it
// covers. The stride grows with the run queue, so a longer queue brings no more work.

#ifdef TASK_LAST_QUEUED

// Nanoseconds since the reader last emptied it.
BPF_HASH(delays, struct pair, u64, MAX_PAIRS);

// `task` has held this CPU up to now. Idleness is nobody's, and so is all before the first call.
INLINE void note_holder(struct ledger *ledger, u64 task, u64 instant)
{
	struct segment *last = &ledger->segments[ledger->head % SEGMENTS];
	u64 holder = 0;

	if (instant == ledger->instant)
		return;
	if (ledger->instant && FIELD(u32, task, TASK_PID))
		holder = id_of(ledger, task);
	ledger->instant = instant;
	if (last->holder != holder || !last->end)
		last = &ledger->segments[++ledger->head % SEGMENTS];
	last->holder = holder;
	last->end = instant;
}

// The oldest remembered segment that ends at `instant` or later.
INLINE u64 segment_at(struct ledger *ledger, u64 instant)
{
	u64 at = ledger->head;

#pragma unroll
	for (u64 step = SEGMENTS / 2; step; step /= 2)
		at -= step & is_below(instant - 1, ledger->segments[(at - step) % SEGMENTS].end);
	return at;
}

INLINE void fold_delay(struct delay delay)
{
	struct pair pair = delay.pair;
	u64 *total = delays.lookup(&pair);

	if (!total) {
		if (!delays.insert(&pair, &delay.ns))
			return;
		// Another CPU may have won the insert.
		total = delays.lookup(&pair);
	}
	if (total)
		__sync_fetch_and_add(total, delay.ns);
	else
		count_loss(LOSS_DELAY_INSERT);
}

INLINE void fold_delays(struct ledger *ledger)
{
#pragma nounroll
	for (u64 i = 0; i < DELAYS && i < ledger->delayed; i++)
		fold_delay(ledger->delays[i]);
	ledger->delayed = 0;
}

INLINE u64 stride_for(u64 id, u64 rq, struct ledger *ledger, u64 first, u64 last)
{
	u64 least = (last - first) / MAX_STEPS + 1, stride, exact = 0;

#pragma unroll
	for (int i = 0; i < MAX_EXACT; i++)
		exact |= is_below(ledger->sampling.exact[i] ^ id, 1);
	if (exact)
		return ledger->segments[(ledger->head - MAX_STEPS) % SEGMENTS].end > first ? least : 1;
	stride = ledger->sampling.period * FIELD(u32, rq, RQ_NR_RUNNING);
	return stride > least ? stride : least;
}

// The tally's cgroup waited at the instants after `first`, up to `now`.
INLINE void charge_holders(struct ledger *ledger, struct tally *tally, u64 rq, u64 first, u64 now)
{
	u64 last = now >> GRAIN_SHIFT, stride = stride_for(tally->id, rq, ledger, first, last);
	// The clock's low bits, well mixed, place the instants at random.
	u64 skip = (now * GOLDEN_RATIO >> 32) * stride >> 32, samples;
	s64 instant = last - skip;

	if (instant <= (s64)first)
		return;
	samples = (instant - first - 1) / stride + 1;
	tally->samples += samples;
	tally->sampled += samples * stride;
#pragma nounroll
	for (int i = 0; i < MAX_STEPS && instant > (s64)first; i++) {
		u64 at = segment_at(ledger, instant), covered;
		u64 holder = ledger->segments[at % SEGMENTS].holder;
		u64 begin = ledger->segments[(at - 1) % SEGMENTS].end;
		// The CPU changed hands too often to remember, so it was others who held it.
		u64 is_known = is_below(begin, instant);

		holder = choose(is_known, holder, FORGOTTEN);
		begin = choose(is_known & is_below(first, begin), begin, first);
		covered = ((instant - begin - 1) / stride + 1) * stride;
		// It stays in the list only if there is a holder.
		ledger->delays[ledger->delayed % DELAYS] =
			(struct delay){ { tally->id, holder }, covered << GRAIN_SHIFT };
		ledger->delayed += is_below(0, holder) & 1;
		instant -= covered;
	}
}

#else
#define fold_delays(ledger)
#endif
