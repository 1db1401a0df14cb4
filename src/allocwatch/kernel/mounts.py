"""A thread's mounts, from /proc. This touches none of them, so it is safe while one hangs."""

import re
from typing import NamedTuple

from allocwatch.kernel.files import name_text

_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


class Mount(NamedTuple):
    point: str
    source: str


def find_mount(proc: str, thread: int, mount_id: int) -> Mount | None:
    start = b"%d " % mount_id
    try:
        with open(f"{proc}/{thread}/mountinfo", "rb") as lines:
            line = next((each for each in lines if each.startswith(start)), None)
    except OSError:
        return None
    if line is None:
        return None
    own, _, of_filesystem = line.partition(b" - ")
    return Mount(_text(own.split(b" ")[4]), _text(of_filesystem.split(b" ")[1]))


def _text(field: bytes) -> str:
    return name_text(_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), field))
