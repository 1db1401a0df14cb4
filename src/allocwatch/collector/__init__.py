"""Joins what the kernel measured and what Kubernetes says into Samples."""
