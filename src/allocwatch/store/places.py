"""Where history is kept: a folder on disk or in a bucket, read in the same way."""

import io
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from allocwatch.store.bucket import Bucket

Place = Path | Bucket


def is_url(text: str) -> bool:
    return bool(re.match(r"\s*\w+://", text))


def place(text: str) -> Place:
    return Bucket(text) if is_url(text) else Path(os.path.expanduser(text))


def files(folder: Place) -> list[str]:
    return os.listdir(folder) if isinstance(folder, Path) else list(folder.listing()[0])


def folders(folder: Place) -> list[str]:
    if isinstance(folder, Path):
        return sorted(each.name for each in folder.iterdir() if each.is_dir())
    return sorted(folder.listing()[1])


def opened(folder: Place, name: str) -> BinaryIO:
    if isinstance(folder, Path):
        return (folder / name).open("rb")
    return io.BytesIO(_fetched(folder, name))


#: A file is checked before it is read.
_fetched = lru_cache(maxsize=1)(Bucket.read)
