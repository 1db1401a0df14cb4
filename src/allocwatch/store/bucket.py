"""A folder in object storage: S3, GCS or Azure."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from allocwatch.model.errors import UserError

#: By scheme: where the credentials come from on a machine that has no workload identity.
_CREDENTIALS = {
    "s3": "$AWS_ACCESS_KEY_ID, $AWS_SECRET_ACCESS_KEY and $AWS_REGION",
    "gs": "$GOOGLE_APPLICATION_CREDENTIALS",
    "az": "$AZURE_STORAGE_ACCOUNT_NAME and $AZURE_STORAGE_ACCOUNT_KEY",
}
#: How long the store may stay silent, and how long one request may take.
SILENT_SECONDS = 10.0
_REQUEST_SECONDS = 120
_LARGEST_OBJECT = 2**30


class BucketError(UserError):
    pass


class Bucket:
    """Making one asks nothing of the network. Credentials come from the environment."""

    def __init__(self, url: str, retries: int = 2) -> None:
        # Its runtime would start a thread for every core.
        os.environ.setdefault("TOKIO_WORKER_THREADS", "1")
        from obstore.exceptions import BaseError
        from obstore.store import from_url

        self._scheme, root, self._prefix = _parts(url.strip())
        self._root = f"{self._scheme}://{root}"
        silent = timedelta(seconds=SILENT_SECONDS)
        try:
            self._store = from_url(
                self._root,
                client_options={
                    "connect_timeout": silent / 2,
                    "read_timeout": silent,
                    "timeout": timedelta(seconds=_REQUEST_SECONDS),
                    # Only an endpoint that the user names with http:// is reached so.
                    "allow_http": True,
                },
                retry_config={"max_retries": retries, "retry_timeout": silent / 2},
            )
        except (BaseError, ValueError, OSError):
            raise BucketError(
                f"The settings for {self} are incomplete or wrong. "
                f"Check {_CREDENTIALS[self._scheme]}."
            ) from None

    def __str__(self) -> str:
        return f"{self._root}/{self._prefix}".rstrip("/")

    def __truediv__(self, name: str) -> "Bucket":
        inner = copy(self)
        inner._prefix = f"{self._prefix}{name}/"
        return inner

    def listing(self) -> tuple[dict[str, int], list[str]]:
        """Its files with their sizes, and its folders."""
        with self._asking("list"):
            found = self._store.list_with_delimiter(self._prefix or None)
        sizes = {each["path"].rpartition("/")[2]: each["size"] for each in found["objects"]}
        return sizes, [each.rpartition("/")[2] for each in found["common_prefixes"]]

    def read(self, name: str) -> bytes:
        with self._asking("read"):
            answer = self._store.get(self._prefix + name)
            if answer.meta["size"] > _LARGEST_OBJECT:
                raise BucketError(f"{self}/{name} is larger than any file that an agent writes.")
            return bytes(answer.bytes())

    def write(self, name: str, content: bytes | Path) -> None:
        """A large file goes in parts, so that no more than one part is in memory."""
        with self._asking("write to"):
            self._store.put(self._prefix + name, content, max_concurrency=1)

    @contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            why = _reason(str(error), _CREDENTIALS[self._scheme])
            if (
                isinstance(error, FileNotFoundError)
                and "NoSuchBucket" not in why
                and verb == "read"
            ):
                raise FileNotFoundError(2, "it is no longer in the archive") from None
            raise BucketError(f"Cannot {verb} {self}: {why}.") from None


def _parts(url: str) -> tuple[str, str, str]:
    """The message does not repeat the URL, which may hold a secret."""
    parts = urlsplit(url) if re.fullmatch(r"\w+://[\w.-]+(/[\w.=/-]*)?", url, re.ASCII) else None
    names = [name for name in parts.path.split("/") if name] if parts else []
    if not parts or parts.scheme not in _CREDENTIALS or {".", ".."} & set(names):
        raise BucketError(
            "An archive is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. "
            "Credentials, and an endpoint such as $AWS_ENDPOINT, go in the environment."
        )
    return parts.scheme, parts.netloc, "".join(f"{name}/" for name in names)


def _reason(said: str, credentials: str) -> str:
    """In words of our own: a store's refusal can quote the key and the token that it was sent."""
    code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", said)
    named = f" ({code[1]})" if code else ""
    status = re.search(r"status code: ([0-9]{3})", said)
    if re.search(r"/latest/api/token|/computeMetadata/|/metadata/identity/", said):
        return f"there are no credentials. Set {credentials}"
    if status and status[1] in ("401", "403"):
        return f"the store refuses the credentials{named}. Check them and their policy"
    if "redirect" in said.lower():
        return "the bucket is in another region. Set $AWS_REGION"
    if status:
        return f"the store answers with status {status[1]}{named}"
    if re.search("timed out|TimedOut|Timeout", said):
        return "the store does not answer in time"
    if "certificate" in said.lower():
        return "the store's certificate is not trusted. Name its CA in $SSL_CERT_FILE"
    return "the store cannot be reached"
