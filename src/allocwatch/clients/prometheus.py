"""Prometheus's query API."""

import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2 as httpx
import msgspec

from allocwatch.model.errors import UserError

_TIMEOUT_SECONDS = 120
_LARGEST_ANSWER = 128 * 2**20
_LARGEST_VALUE = 2**64
_HEADER = re.compile(r"([\w-]+) *: *([!-~][ -~]*)", re.ASCII)
_AMAZON = re.compile(r"aps-workspaces[\w.-]*\.(amazonaws\.com|api\.aws)")
_SIGV4 = (
    "Amazon's managed Prometheus takes only requests signed with SigV4, and allocwatch signs none. "
    "Run aws-sigv4-proxy, and give --prometheus http://localhost:PORT/workspaces/WORKSPACE_ID"
)
_Number = Annotated[
    str, msgspec.Meta(pattern=r"^([+-]?(Inf|[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?)|NaN)$")
]


class Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, _Number] | None = None
    values: list[tuple[float, _Number]] = []

    def numbers(self) -> Iterator[float]:
        return (value for _, value in self.points())

    def points(self) -> Iterator[tuple[float, float]]:
        """Times and values, without NaN and whatever else no agent exports."""
        points = [self.value] if self.value else self.values
        return ((at, value) for at, text in points if 0 <= (value := float(text)) < _LARGEST_VALUE)


class _Data(msgspec.Struct):
    result: list[Series]


class _Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


class Prometheus:
    """With a `user`, the token is the password of basic auth. `headers` are "Name: value"."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        ca_file: Path | None = None,
        user: str | None = None,
        headers: Sequence[str] = (),
    ) -> None:
        url = url.strip()
        scheme = "" if "://" in url else "https://" if ca_file else "http://"
        try:
            parts = urlsplit(scheme + url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if "@" in url.partition("?")[0]:
            raise UserError(
                "--prometheus takes no password in its URL. Use --user and --token-file."
            )
        if not valid:
            raise UserError(f"--prometheus {url}: give a URL such as http://localhost:9090")
        if _AMAZON.fullmatch(parts.hostname or ""):
            raise UserError(_SIGV4)
        # People paste the address of the query page.
        path = parts.path.rstrip("/").removesuffix("/graph").removesuffix("/query")
        self.url = f"{parts.scheme}://{parts.netloc}{path.removesuffix('/api/v1')}"
        local = parts.hostname in ("localhost", "127.0.0.1", "::1")
        if token and parts.scheme != "https" and not local:
            raise UserError(f"The token would go to {self.url} unencrypted. Use https.")
        sent = [*map(_header, headers), *_bearer(token if user is None else None)]
        auth = None if user is None else _basic(user, token)
        try:
            tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise UserError(f"--ca-file {ca_file} has no certificate in PEM form.") from error
        self._has_token = bool(token)
        try:
            # It follows no redirect, so the token goes nowhere else.
            self._client = httpx.Client(
                headers=sent,
                auth=auth,
                verify=tls,
                timeout=_TIMEOUT_SECONDS,
                proxy=None if local else _proxy(parts.scheme, parts.netloc),
                trust_env=False,
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            raise UserError(f"${parts.scheme.upper()}_PROXY must name an HTTP proxy.") from error
        #: What the server said of its own answers, such as that one is partial.
        self.warnings: set[str] = set()

    def close(self) -> None:
        self._client.close()

    def at(self, query: str, time: float) -> list[Series]:
        return self._ask("query", query=query, time=time)

    def over(self, query: str, start: float, end: float, step: float) -> list[Series]:
        return self._ask("query_range", query=query, start=start, end=end, step=step)

    def _ask(self, endpoint: str, **parameters: str | float) -> list[Series]:
        status, body = self._get(endpoint, parameters)
        if status in (401, 403):
            raise UserError(f"{self.url} refuses, with status {status}. {self._way_in(body)}")
        if 300 <= status < 400:
            raise UserError(
                f"{self.url} redirects. Give the final URL, or a token if it needs a login."
            )
        if len(body) > _LARGEST_ANSWER:
            raise UserError(f"{self.url} sends too large an answer. Narrow it with --selector.")
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (ValueError, RecursionError):
            answer = _Answer()
        if answer.error:
            raise UserError(
                f"{self.url} refuses a query: {answer.error[:300]}. Check --selector and --since."
            )
        if answer.data is None:
            raise UserError(
                f"{self.url} does not answer as Prometheus does (status {status}). "
                "Give the URL under which /api/v1/query is."
            )
        self.warnings.update(answer.warnings)
        return answer.data.result

    def _way_in(self, refusal: bytearray) -> str:
        if b"no org id" in refusal:  # Mimir and Cortex
            return "It wants a tenant: give --header 'X-Scope-OrgID: TENANT'."
        if self._has_token:
            return "Check the token, and --user if it wants basic auth."
        return "Give a bearer token with --token-file. For basic auth, add --user."

    def _get(self, endpoint: str, parameters: Mapping[str, str | float]) -> tuple[int, bytearray]:
        url, body = f"{self.url}/api/v1/{endpoint}", bytearray()
        try:
            with self._client.stream("GET", url, params=parameters) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _LARGEST_ANSWER:
                        break
                return response.status_code, body
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            fix = "Give its CA with --ca-file." if untrusted else "Check the URL."
            why = str(error).rstrip(".")[:200]
            raise UserError(f"Cannot ask {self.url}: {why}. {fix}") from error


def _header(line: str) -> tuple[str, str]:
    """The messages leave the line out, since it may hold a secret."""
    if not (match := _HEADER.fullmatch(line.strip())):
        raise UserError("--header takes 'NAME: VALUE' in ASCII, such as 'X-Scope-OrgID: team-a'.")
    if match[1].lower() == "authorization":
        raise UserError("--header takes no Authorization. Use --token-file, and --user if need be.")
    return match[1], match[2]


def _bearer(token: str | None) -> list[tuple[str, str]]:
    if token and not (token.isascii() and token.isprintable()):
        raise UserError("The token is not one line of ASCII. Give the bare token.")
    return [("Authorization", f"Bearer {token}")] if token else []


def _basic(user: str, token: str | None) -> httpx.BasicAuth:
    if not token or ":" in user or not (user + token).isprintable():
        raise UserError(
            "--user takes a name alone, and its password as one line in --token-file or "
            "$PROMETHEUS_TOKEN."
        )
    return httpx.BasicAuth(user, token)


def _proxy(scheme: str, host: str) -> str | None:
    """This server's own. httpx would also set up $ALL_PROXY, and fail where that is SOCKS."""
    proxy = None if proxy_bypass(host) else getproxies().get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
