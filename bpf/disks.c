// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What each cgroup asks of each disk. io.stat counts at the same place, but only where the io
// controller is on, which systemd leaves off for most daemons.

#ifdef BIO_ARGUMENT

#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1

struct disk_user {
	// 0 where the owner is not known.
	u64 id;
	u32 major;
	u32 minor;
};

struct disk_load {
	u64 operations;
	u64 read;
	u64 written;
};

// Since the reader last emptied it.
BPF_HASH(disk_loads, struct disk_user, struct disk_load, MAX_DISK_USERS);

// Whose pages a kernel thread writes back. Cgroup v1 does not record that.
INLINE u64 writeback_owner(u64 bio)
{
#if defined(BIO_BLKG) && !defined(CSS_SET_CPUACCT)
	u64 cgroup = peek(peek(peek(bio + BIO_BLKG) + BLKG_BLKCG) + CSS_CGROUP);

	if (cgroup_parent(cgroup))
		return cgroup_id(cgroup);
#endif
	return 0;
}

int on_block_bio_queue(u64 *ctx)
{
	u64 bio = ctx[BIO_ARGUMENT];
	u32 task_flags = peek32(bpf_get_current_task() + TASK_FLAGS);
	u32 flags = FIELD(u32, bio, BIO_OPF), size = FIELD(u32, bio, BIO_SIZE);
	struct disk_load blank = {}, *load;
	struct disk_user user = {};
#ifdef BIO_BDEV
	u64 disk = FIELD(u64, FIELD(u64, bio, BIO_BDEV), BDEV_DISK);
#else
	u64 disk = FIELD(u64, bio, BIO_DISK);
#endif

	if (!(task_flags & PF_KTHREAD))
		user.id = cgroup_id(current_cpu_cgroup());
	// A journal works for everyone who writes, so counting it would only thin out their shares.
	else if (!(task_flags & PF_WQ_WORKER) || flags & REQ_META)
		return 0;
	else
		user.id = writeback_owner(bio);
	user.major = FIELD(u32, disk, DISK_MAJOR);
	user.minor = FIELD(u32, disk, DISK_MINOR);
	load = disk_loads.lookup_or_try_init(&user, &blank);
	if (!load) {
		count_loss(LOSS_DISK_INSERT);
		return 0;
	}
	__sync_fetch_and_add(&load->operations, 1);
	if ((flags & REQ_OP_MASK) == REQ_OP_READ)
		__sync_fetch_and_add(&load->read, size);
	else if ((flags & REQ_OP_MASK) == REQ_OP_WRITE)
		__sync_fetch_and_add(&load->written, size);
	return 0;
}

#endif
