// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Each user's inotify instances and watches. The kernel limits them, but shows no count.

#ifdef CRED_UCOUNTS

struct inotify_user {
	u64 uid;
	u64 instances;
	u64 watches;
};

int each_inotify_user(u64 *ctx)
{
	u64 task = ctx[1], counts;
	struct inotify_user user;

	if (!task || FIELD(u32, task, TASK_PID) != FIELD(u32, task, TASK_TGID))
		return 0;
	counts = peek(peek(task + TASK_CRED) + CRED_UCOUNTS);
	// What is used in a user namespace is also charged to the user who made that.
	if (peek32(peek(counts + UCOUNTS_NAMESPACE) + NAMESPACE_LEVEL))
		return 0;
	user.uid = peek32(counts + UCOUNTS_UID);
	user.instances = peek(counts + UCOUNTS_INSTANCES);
	user.watches = peek(counts + UCOUNTS_WATCHES);
	if (user.instances)
		bpf_seq_write((void *)FIELD(u64, ctx[0], 0), &user, sizeof(user));
	return 0;
}

#endif
