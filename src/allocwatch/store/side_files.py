"""Writing what is made from history: digests, and the index."""

import os
from pathlib import Path


def save(file: Path, content: bytes) -> None:
    """A reader finds the old content or the new, also after a crash."""
    file.parent.mkdir(mode=0o700, exist_ok=True)
    new = file.with_name(".new")
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(new, flags, 0o600), "wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    new.replace(file)


def listed(folder: Path) -> dict[str, os.stat_result]:
    try:
        return {each.name: each.stat() for each in os.scandir(folder) if each.name[0].isdigit()}
    except FileNotFoundError:
        return {}
