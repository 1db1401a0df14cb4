"""A node's wall clock can be set, forward or back, while its monotonic one runs on."""

#: The two keep this close together unless one of them jumps.
_JUMP_SECONDS = 2.0


def jumped(by_wall: float, by_monotonic: float) -> bool:
    """From the seconds between two moments, by each clock."""
    return abs(by_wall - by_monotonic) >= _JUMP_SECONDS
