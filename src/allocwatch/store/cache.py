"""Where a reader keeps what it has made from a folder, so that it makes it only once."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from allocwatch import __version__
from allocwatch.store import side_files
from allocwatch.store.places import Place


def cache_for(history: Place) -> Path:
    """It has the same folders within it as the history, which a reader never writes to."""
    where = history.resolve() if isinstance(history, Path) else history
    key = hashlib.sha256(os.fsencode(f"{__version__} {where}")).hexdigest()[:32]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "allocwatch", key)


def keep(file: Path, content: bytes) -> bool:
    """False where that cannot be done, as in a container with no home."""
    with suppress(OSError):
        file.parents[2].mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parents[1].mkdir(mode=0o700, exist_ok=True)
        side_files.save(file, content)
        return True
    return False
