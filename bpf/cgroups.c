// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Cgroups being made and removed, so that one that lives for milliseconds still has a name.
// An event carries the parent's id and the name, not the path: the reader may see the hierarchy
// from below its root, as in a container.

struct cgroup_event {
	u64 id;
	u64 parent;
	// Of the controllers that are bound to a v1 hierarchy; 0 for the v2 one.
	u32 controllers;
	u32 removed;
	char name[NAME_SIZE];
};

BPF_RINGBUF_OUTPUT(cgroup_events, CGROUP_EVENT_PAGES);

INLINE int announce(u64 cgroup, u32 removed)
{
	u64 root = peek(cgroup + CGROUP_ROOT);
	u32 controllers = peek32(root + ROOT_HIERARCHY_ID) ? peek32(root + ROOT_SUBSYS_MASK) : 0;
	struct cgroup_event event = { .controllers = controllers, .removed = removed };
	long length;

	if (peek32(root + ROOT_HIERARCHY_ID) ? !(controllers & WATCHED_CONTROLLERS) : !WATCH_V2)
		return 0;
	event.id = cgroup_id(cgroup);
	event.parent = cgroup_id(cgroup_parent(cgroup));
	length = bpf_probe_read_kernel_str(event.name, NAME_SIZE,
					   (void *)peek(peek(cgroup + CGROUP_KN) + KN_NAME));
	// The record ends with its name. The mask shows the verifier that it stays in the struct.
	length = sizeof(event) - NAME_SIZE + ((length - 1) & (NAME_SIZE - 1));
	if (cgroup_events.ringbuf_output(&event, length, 0))
		count_loss(LOSS_CGROUP_EVENT);
	return 0;
}

RAW_TRACEPOINT_PROBE(cgroup_mkdir)
{
	disown_tallies(ctx->args[0]);
	return announce(ctx->args[0], 0);
}

RAW_TRACEPOINT_PROBE(cgroup_rmdir)
{
	return announce(ctx->args[0], 1);
}
