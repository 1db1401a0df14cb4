// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A ledger's tallies: a direct-mapped table by the address of a cgroup's css. That is two loads
// from the task, where the cgroup's id is five.

INLINE void add_waits(struct account *account, struct tally *tally)
{
	__sync_fetch_and_add(&account->waited_ns, (u64)tally->waited << GRAIN_SHIFT);
	__sync_fetch_and_add(&account->sampled_ns, (u64)tally->sampled << GRAIN_SHIFT);
	__sync_fetch_and_add(&account->samples, tally->samples);
	__sync_fetch_and_add(&account->histogram_ns, tally->histogram_ns);
#pragma unroll
	for (int i = 0; i < WAIT_BUCKETS; i++)
		__sync_fetch_and_add(&account->histogram[i], tally->histogram[i]);
}

INLINE void fold(struct ledger *ledger, struct tally *tally)
{
	struct account *account;

	if (!(tally->runtime_ns | tally->waited))
		return;
	account = account_of(tally->id, tally->overflow);
	if (account) {
		__sync_fetch_and_add(&account->runtime_ns[ledger->bin % BINS], tally->runtime_ns);
		if (tally->waited)
			add_waits(account, tally);
	}
	tally->runtime_ns = tally->waited = tally->sampled = tally->samples = 0;
	tally->histogram_ns = 0;
	__builtin_memset(tally->histogram, 0, sizeof(tally->histogram));
}

INLINE void fold_tallies(struct ledger *ledger)
{
#pragma nounroll
	for (u64 i = 0; i < LISTED && i < ledger->listed; i++) {
		struct tally *tally = &ledger->tallies[ledger->list[i] % TALLIES];

		fold(ledger, tally);
		tally->is_listed = 0;
	}
	ledger->listed = 0;
}

INLINE u64 slot_of(u64 address)
{
	return address * GOLDEN_RATIO >> (64 - TALLY_BITS);
}

INLINE u64 address_of(struct ledger *ledger, u64 pointer)
{
	ledger->address = pointer;
	return ledger->address;
}

// The tally of the task's cgroup, for the caller to add to.
INLINE struct tally *tally_of(struct ledger *ledger, u64 task)
{
	u64 css = cpu_css(task), address = address_of(ledger, css), slot = slot_of(address);
	struct tally *tally = &ledger->tallies[slot];

	if (RARELY(tally->css != address)) {
		fold(ledger, tally);
		tally->css = address;
		tally->id = direct_id(css);
		tally->overflow = overflow_of(tally->id, peek(address + CSS_CGROUP));
	}
	if (!tally->is_listed) {
		tally->is_listed = 1;
		ledger->list[ledger->listed++ % LISTED] = slot;
	}
	return tally;
}

INLINE u64 id_of(struct ledger *ledger, u64 task)
{
	u64 css = cpu_css(task), address = address_of(ledger, css);
	struct tally *tally = &ledger->tallies[slot_of(address)];

	return RARELY(tally->css != address) ? direct_id(css) : tally->id;
}

// A new cgroup can have the address of one that is gone. No task has joined it yet. This holds no
// run queue's lock, but at worst it makes a CPU look another cgroup up once more.
INLINE void disown_tallies(u64 cgroup)
{
#ifdef CGROUP_CPUACCT
	u64 address = peek(cgroup + CGROUP_CPUACCT);
#else
	u64 address = cgroup;
#endif

#pragma nounroll
	for (u32 i = 0; i < CPUS; i++) {
		u32 cpu = i;
		struct ledger *ledger = ledgers.lookup(&cpu);

		if (ledger && ledger->tallies[slot_of(address)].css == address)
			ledger->tallies[slot_of(address)].css = 0;
	}
}
