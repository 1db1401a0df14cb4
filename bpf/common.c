// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Shared by all programs. bcc rewrites its main file only, so the loader joins the .c files.
// Upper-case names with no definition here are -D flags: see kernel/offsets.py and kernel/abi.py.

#define INLINE static inline __attribute__((always_inline))
// Keeps a branch's code out of the way of the usual one.
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define USUALLY(condition) __builtin_expect(!!(condition), 1)
// 2^64 divided by it. A product's high bits are a good hash.
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

#define PF_WQ_WORKER 0x20
#define PF_KTHREAD 0x200000

// A direct load, which the verifier checks against BTF. Only BTF tracepoint programs have typed
// pointers to load from. Pointers are held as u64, or bcc would turn each load into a helper call.
#define FIELD(type, base, offset) (*(volatile type *)((base) + (offset)))

// The same through a helper, for any program and any address. A fault gives 0.
INLINE u64 peek(u64 address)
{
	u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), (void *)address);
	return value;
}

INLINE u32 peek32(u64 address)
{
	u32 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), (void *)address);
	return value;
}

// All ones if a < b, else 0. The asm stops the compiler from making a branch of it, which the CPU
// would mispredict and the verifier would follow both ways.
INLINE u64 is_below(u64 a, u64 b)
{
	s64 difference = a - b;

	asm volatile("" : "+r"(difference));
	return difference >> 63;
}

// `mask` is from is_below().
INLINE u64 choose(u64 mask, u64 if_ones, u64 if_zero)
{
	asm volatile("" : "+r"(mask));
	return if_zero ^ ((if_ones ^ if_zero) & mask);
}

// A cgroup's id is the inode number of its directory.
INLINE u64 cgroup_id(u64 cgroup)
{
	return peek(peek(cgroup + CGROUP_KN) + KN_ID);
}

INLINE u64 cgroup_parent(u64 cgroup)
{
	return peek(peek(cgroup + CGROUP_PARENT) + CSS_CGROUP);
}

BPF_ARRAY(losses, u64, LOSS_CAUSES);

INLINE void count_loss(u32 cause)
{
	u64 *count = losses.lookup(&cause);

	if (count)
		__sync_fetch_and_add(count, 1);
}
