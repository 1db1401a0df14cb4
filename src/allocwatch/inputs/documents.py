"""The files that users hand over: JSON or YAML, within stated limits."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import webencodings

from allocwatch.model.errors import UserError

MAX_BYTES = 64 * 2**20
#: For the JSON of a whole cluster's Nodes or pods.
MAX_LIST_BYTES = 2**30
MAX_DEPTH = 64
#: How many values YAML aliases may add to a file.
MAX_ALIASED = 100_000

_SLIP = "it is cut off, or a quote, a bracket or the indentation has slipped"

T = TypeVar("T")
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class Document(NamedTuple):
    """A file's text, and what to call it in messages."""

    name: str
    text: str


class MalformedError(UserError):
    """The text is no Kubernetes object in JSON or YAML, though it may be something else."""

    #: Where and how it stops being valid, if it does.
    flaw: str | None = None


def _malformed(name: str, line: int, why: str) -> MalformedError:
    flaw = f"neither JSON nor YAML from line {line} on: {why}"
    error = MalformedError(f"{name} is {flaw}. Give it whole, as from kubectl's -o json.")
    error.flaw = flaw
    return error


class Bare(str):
    """A number that YAML had without quotes, as it was written."""

    __slots__ = ()


def read(path: Path | None, name: str, large: bool = False) -> Document:
    """Read a file, or standard input for None. An OSError is the caller's to explain."""
    with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
        data = file.read(MAX_BYTES + 1)
        # Only what starts as kubectl's JSON is read past the lower limit.
        listed = large and re.search(r'"(apiVersion|items)" ?:', _decoded(data[:4096]))
        limit = MAX_LIST_BYTES if listed else MAX_BYTES
        size = path.stat().st_size if path else 0
        if len(data) > MAX_BYTES and size <= limit:
            data += file.read(limit + 1 - len(data))
    if max(size, len(data)) > limit:
        other = ", or kubectl's -o json" if large and not listed else ""
        raise UserError(
            f"{name} is over the limit of {limit >> 20}Mi. Give one node's part{other}."
        )
    text = _decoded(data)
    del data
    # A copy out of a bug report or a wiki brings colours, code fences and no-break spaces along.
    text = re.sub(r"\x1b\[[0-9;]*[mK]", "", re.sub(r"\r\n?", "\n", text))
    if "```" in text:
        text = re.sub(r"(?m)^[ \t]*```\w*[ \t]*$", "", text)
    return Document(name, text.replace("\u00a0", " "))


def _decoded(data: bytes) -> str:
    return webencodings.decode(data, "utf-8")[0]


def objects(document: Document, keep_bare: bool = False) -> list[dict[str, Any]]:
    """Every object in a file, out of its YAML documents and Lists."""
    found: list[dict[str, Any]] = []
    if len(document.text) > MAX_BYTES:
        raise UserError(
            f"{document.name} is over the limit of {MAX_BYTES >> 20}Mi. Above it, give a whole "
            "list of one kind, as from kubectl's -o json."
        )
    values = [value for value in _parse(document, keep_bare) if value is not None]
    if not values:
        raise UserError(f"{document.name} is empty. Did the command that wrote it fail?")
    for value in values:
        _check_depth(value, document.name)
        items = (value["items"] or []) if isinstance(value, dict) and "items" in value else value
        for item in items if isinstance(items, list) else [items]:
            if not isinstance(item, dict):
                raise MalformedError(
                    f"{document.name} holds {str(item)[:60]!r}, not a Kubernetes object. "
                    "Give JSON or YAML, as from kubectl's -o json."
                )
            found.append(item)
    return found


def dumped(value: object) -> str:
    return json.dumps(value, indent=1, default=str, ensure_ascii=False, skipkeys=True)


def of_kind(document: Document, kind: str, how: str) -> list[dict[str, Any]]:
    """Other kinds are passed over, as `kubectl get all` has them, but a misspelt one is not."""
    found = objects(document)
    others = dict.fromkeys(str(each["kind"]) for each in found if each.get("kind", kind) != kind)
    for other in others:
        if unicodedata.normalize("NFKC", other).strip(" .").lower() == kind.lower():
            raise UserError(f"{document.name} has the kind {other!r}. Did you mean {kind}?")
    wanted = [each for each in found if each.get("kind", kind) == kind]
    if others and not wanted:
        raise UserError(f"{document.name} holds a {next(iter(others))[:60]} and no {kind}. {how}")
    return wanted


class _List(msgspec.Struct):
    items: list[msgspec.Raw]


class _Kind(msgspec.Struct):
    kind: str | None = None


def decoded(document: Document, kind: str, shape: type[T], how: str) -> list[T]:
    """kubectl's own JSON goes straight into `shape`, without building what that leaves out."""
    try:
        items = msgspec.json.decode(document.text, type=_List).items
        if items and all(msgspec.json.decode(x, type=_Kind).kind in (kind, None) for x in items):
            return list(map(msgspec.json.Decoder(shape, strict=False).decode, items))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        pass
    return [convert(each, shape, document.name) for each in of_kind(document, kind, how)]


def convert(value: object, shape: type[T], name: str) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UserError(f"{name}: {error}. Give it as kubectl prints it.") from error


def _too_deep(name: str) -> UserError:
    return UserError(f"{name} is nested over {MAX_DEPTH} levels deep; no Kubernetes object is.")


def _check_depth(value: object, name: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [child for parent in level for child in _children(parent)]
    if level:
        raise _too_deep(name)


def _children(value: object) -> Iterator[object]:
    return iter(value.values() if isinstance(value, dict) else value if type(value) is list else ())


def _parse(document: Document, keep_bare: bool) -> list[Any]:
    if document.text.lstrip().startswith(("{", "[", "//", "/*")):
        try:
            return [json.loads(_STRING_OR_COMMENT.sub(r"\1", document.text))]
        except RecursionError as error:
            raise _too_deep(document.name) from error
        except ValueError as error:
            # YAML would take the comment for a part of the next key, and lose that setting.
            if re.search(r"(?m)(^|\s)/[/*]", document.text):
                raise _malformed(document.name, getattr(error, "lineno", 1), _SLIP) from error
    return _parse_yaml(document, keep_bare)


def _parse_yaml(document: Document, keep_bare: bool) -> list[Any]:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Leaves numbers as they were written: YAML's own would make 010 eight."""

    kept = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "merge"))
    Loader.yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] in kept]
        for first, resolvers in Loader.yaml_implicit_resolvers.items()
    }
    if keep_bare:
        number = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")
        Loader.add_implicit_resolver("!bare", number, list("-+.0123456789"))
        Loader.add_constructor("!bare", lambda _, node: Bare(node.value))
    try:
        _check_expansion(yaml.parse(document.text, Loader), document.name)
        return list(yaml.load_all(document.text, Loader))
    except (yaml.YAMLError, UnicodeError) as error:
        if "nest" in str(error):
            raise _too_deep(document.name) from error
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        why = "it is indented with tabs, not spaces" if "\n\t" in document.text else _SLIP
        raise _malformed(document.name, line, why) from error


def _check_expansion(events: Iterator[Any], name: str) -> None:
    """Measure what a file would grow into, before any of it is built."""
    import yaml

    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    aliased = 0
    for values, event in enumerate(events):
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise _malformed(name, event.start_mark.line + 1, "it has a YAML tag")
        if isinstance(event, yaml.AliasEvent):
            # An alias inside its own anchor has no size yet, and would never end.
            endless = any(anchor == event.anchor for anchor, _ in opened)
            aliased += MAX_ALIASED + 1 if endless else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values + aliased))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values + aliased - before
        if len(opened) > MAX_DEPTH:
            raise _too_deep(name)
        if aliased > MAX_ALIASED:
            raise UserError(f"{name}: its YAML aliases expand to over {MAX_ALIASED} values.")
