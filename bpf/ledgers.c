// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What each CPU has counted, and not yet added to the shared maps.
//
// A switch costs what it misses in the caches. So it writes to its CPU's ledger alone, unless a
// task was throttled or slept uninterruptibly. The ledger is folded into the maps when a bin ends
// or the CPU goes idle.

// The more CPUs there are, the fewer cgroups each of them runs.
#define TALLY_BITS (CPUS <= 16 ? 10 : CPUS <= 64 ? 9 : 8)
#define TALLIES (1 << TALLY_BITS)
// So many are folded at once. That bounds the time under the lock, and the verifier's work.
#define LISTED 128
// The most delays that one wait makes. A full CPU makes about 100 in a bin.
#define MAX_STEPS 128
#define DELAYS (2 * MAX_STEPS)
#define SEGMENTS 512

// One cgroup's counters, in one cache line. They are those of its account, and hold at most a bin.
struct tally {
	// An address: see cpu_css().
	u64 css;
	u64 id;
	u64 overflow;
	u64 histogram_ns;
	u32 runtime_ns;
	// These two are in grains.
	u32 waited;
	u32 sampled;
	u32 samples;
	u16 histogram[WAIT_BUCKETS];
	u16 is_listed;
};

struct pair {
	u64 waiter;
	u64 holder;
};

struct delay {
	struct pair pair;
	u64 ns;
};

// `holder` had the CPU at every instant after the previous segment's end, up to `end`.
struct segment {
	u64 holder;
	u64 end;
};

// Set by the reader.
struct sampling {
	// The stride, for each runnable task.
	u64 period;
	// Cgroups whose every instant is looked at.
	u64 exact[MAX_EXACT];
};

struct ledger {
	// The bin that the tallies are of, and when it began on the run queue's clock.
	u64 bin;
	u64 bin_began;
	// How much of `list` and of `delays` is in use.
	u64 listed;
	u64 delayed;
	// The last instant whose holder is known, and the segment that has it.
	u64 instant;
	u64 head;
	// The verifier allows no arithmetic on a pointer, until it has been through memory.
	volatile u64 address;
	struct sampling sampling __attribute__((aligned(64)));
	// The tallies that have been added to.
	u16 list[LISTED];
	struct delay delays[DELAYS];
	struct tally tallies[TALLIES];
	struct segment segments[SEGMENTS];
};

// By the task's CPU, which is not always the one that runs the program. That CPU's run-queue
// lock is held in every case, and so guards the entry. The flag aligns the first to a page.
BPF_F_TABLE("array", u32, struct ledger, ledgers, CPUS, BPF_F_MMAPABLE);
BPF_ARRAY(sampling, struct sampling, 1);

INLINE struct ledger *ledger_of(u64 rq)
{
	u32 cpu = FIELD(u32, rq, RQ_CPU);

	return ledgers.lookup(&cpu);
}
