// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Cumulative counters per cgroup. The map is shared and preallocated: a per-CPU one would cost
// its size again for every possible CPU, and an LRU one would reset counters without a trace.

#define MAX_FOLD_DEPTH 16

struct account {
	// Its overflow account, which tells the slice even if the cgroup's name is lost.
	u64 overflow;
	// The instants of its waits whose holder was looked up, and the time that they stand for.
	u64 samples;
	u64 sampled_ns;
	u64 waited_ns;
	u64 throttled_ns;
	u64 histogram_ns;
	u64 histogram[WAIT_BUCKETS];
	// Runtime by 100 ms bin, modulo BINS. Never cleared: the reader takes differences.
	u64 runtime_ns[BINS];
};

BPF_HASH(accounts, u64, struct account, MAX_CGROUPS);
BPF_ARRAY(blank_account, struct account, 1);

// The key of the overflow account that the reader gave to the nearest ancestor, or 0.
INLINE u64 overflow_of(u64 id, u64 cgroup)
{
	struct account *account = accounts.lookup(&id);

	if (account)
		return account->overflow;
#pragma nounroll
	for (int depth = 0; depth < MAX_FOLD_DEPTH && cgroup; depth++) {
		u64 key = cgroup_id(cgroup) | OVERFLOW;

		if (accounts.lookup(&key))
			return key;
		cgroup = cgroup_parent(cgroup);
	}
	return 0;
}

INLINE struct account *account_of(u64 id, u64 overflow)
{
	struct account *account = accounts.lookup(&id), *blank;
	u32 zero = 0;

	if (USUALLY(account))
		return account;
	blank = blank_account.lookup(&zero);
	if (blank)
		accounts.insert(&id, blank);
	// Another CPU may have won the insert, which is as good.
	account = accounts.lookup(&id);
	if (account) {
		account->overflow = overflow;
		return account;
	}
	count_loss(LOSS_ACCOUNT_INSERT);
	return accounts.lookup(&overflow);
}

INLINE u64 current_cpu_cgroup(void)
{
	u64 set = peek(bpf_get_current_task() + TASK_CGROUPS);

#ifdef CSS_SET_CPUACCT
	return peek(peek(set + CSS_SET_CPUACCT) + CSS_CGROUP);
#else
	return peek(set + CSS_SET_DEFAULT);
#endif
}

// The rest is for BTF tracepoint programs.

// The task's place in the hierarchy that counts CPU time. A cgroup begins with a css of its own.
INLINE u64 cpu_css(u64 task)
{
	u64 set = FIELD(u64, task, TASK_CGROUPS);

#ifdef CSS_SET_CPUACCT
	return FIELD(u64, set, CSS_SET_CPUACCT);
#else
	return FIELD(u64, set, CSS_SET_DEFAULT);
#endif
}

INLINE u64 direct_id(u64 css)
{
	return FIELD(u64, FIELD(u64, FIELD(u64, css, CSS_CGROUP), CGROUP_KN), KN_ID);
}

// Tasks of every scheduling class point at a fair queue on their CPU.
INLINE u64 run_queue(u64 task)
{
	return FIELD(u64, FIELD(u64, task, TASK_CFS_RQ), CFS_RQ_RQ);
}
