// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// CPU runtime per cgroup, from the very deltas that the kernel charges.

// A CPU without a tick (nohz_full) reports once a second.
#define MAX_BINS_PER_CHARGE 12

// The part of a charge that lies before `bin`.
INLINE void charge_earlier(struct tally *tally, u64 bin, u64 ns)
{
	struct account *account = account_of(tally->id, tally->overflow);

	if (!account)
		return;
	for (int i = 1; i < MAX_BINS_PER_CHARGE && ns > BIN_NS; i++, ns -= BIN_NS)
		__sync_fetch_and_add(&account->runtime_ns[--bin % BINS], BIN_NS);
	__sync_fetch_and_add(&account->runtime_ns[--bin % BINS], ns);
}

int on_sched_stat_runtime(u64 *ctx)
{
	u64 task = ctx[0], ns = ctx[1], rq = run_queue(task), now = FIELD(u64, rq, RQ_CLOCK), passed;
	struct ledger *ledger = ledger_of(rq);
	struct tally *tally;

	if (!ledger)
		return 0;
	fold_if_due(ledger, now, -1);
	tally = tally_of(ledger, task);
	passed = now - ledger->bin_began;
	if (RARELY(ns > passed)) {
		charge_earlier(tally, ledger->bin, ns - passed);
		ns = passed;
	}
	tally->runtime_ns += ns;
	return 0;
}
