"""What, inside a pod or daemon, took the memory, the CPU or the disk."""
