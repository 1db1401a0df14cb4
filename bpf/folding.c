// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// When a ledger is folded. Each program sees to that before it adds to one.

// The kernel has just read the run queue's clock, so that can be tied to the bins' clock.
INLINE void begin_bin(struct ledger *ledger, u64 now)
{
	u64 time = bpf_ktime_get_ns();
	u32 zero = 0;
	struct sampling *settings = sampling.lookup(&zero);

	if (settings)
		ledger->sampling = *settings;
	ledger->bin = time / BIN_NS;
	ledger->bin_began = now - time % BIN_NS;
}

// Afterwards `now`, on the run queue's clock, is in the ledger's bin, and there is room for a wait.
// `busy` is all ones, or 0 if the CPU goes idle: then no program may run on it for a long time.
INLINE void fold_if_due(struct ledger *ledger, u64 now, u64 busy)
{
	// One branch, or the verifier would walk the loops below once for each reason.
	u64 can_wait = busy & is_below(ledger->listed, LISTED) &
		       is_below(ledger->delayed, DELAYS - MAX_STEPS + 1) &
		       is_below((now - ledger->bin_began) >> 1, BIN_NS >> 1);

	if (USUALLY(can_wait))
		return;
	fold_tallies(ledger);
	fold_delays(ledger);
	if (now - ledger->bin_began >= BIN_NS)
		begin_bin(ledger, now);
}
