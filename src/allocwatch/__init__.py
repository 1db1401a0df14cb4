"""Names the pod or daemon that overran a Kubernetes node's Allocatable or reservations."""

__version__ = "0.1.0"
