"""The kubelet's settings in text of any language: Terraform, Nix, TOML, a script, a log.

No language is parsed. In all of them a setting is a known name with a value or a run of known keys
after it, and indentation tells which block it stands in.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from allocwatch.inputs.installer_forms import ALIASES, KEYS, STRING_MAPS, squashed
from allocwatch.model.budgets import flags

_HOLE = r"\$\{[^{}\n]{1,200}}|\$\([^\n)]{1,200}\)+|\{\{[^\n]{1,200}?}}|<%=[^\n]{1,200}?%>"
_QUOTED = rf"""\"(?:{_HOLE}|[^"\n]){{0,500}}+"|'[^'\n]{{0,500}}'|`[^`\n]{{0,500}}`"""
#: What a single value looks like, where a word of prose does not.
_SCALAR = (
    r"(?=[\[\s\"'-]{0,200}+(?:[\d/$]|\{\{|(?:pods|none|systemd|cgroupfs|Static)\b|\w+-reserved))"
)
_FLAGS = "|".join(name[2:].replace("-", "[-_]") for name in flags.FLAG_OF.values())
_ITEM = rf"""(?:{_HOLE}|[=<]["']?(?=[\w$])|[\w.%<=:/;$-])++"""
_FLAG = re.compile(
    rf"""(?<![\w/-])(?P<dashes>--|kubelet\.)?(?P<name>{_FLAGS})(?![\w-])"""
    r"""(?:(?P<equals>=)|["']?[,:]?\s{1,200}+(?:= |- |["']?value["']?\s*[:=]\s*)?|":)["']?\[?"""
    rf"""(?P<value>(?!--){_ITEM}(?:["']?, ?(?!--|(?:{_FLAGS})[=:]){_ITEM})*)?"""
    r"""(?P<rest>(?: (?:cpu|memory|ephemeral-storage|\w+\.\w+)[=<][\w.%]+)*)"""
)
_NAME = re.compile(
    r"(?:(?<![A-Za-z/])|(?=[A-Z][a-z]))(?i:"
    + "|".join("[-_ ]?".join(name) for name in sorted(ALIASES, key=len, reverse=True))
    + r")(?![a-z])"
)
#: Between a map's name and its first key: punctuation, a type, an anchor, a variable's default.
_OPENING = re.compile(
    r"""(?:(?:map(?:\[string]\w+|(?=\[))|type\s*=.*|(?:default|value)\W?\s*[:=]"""
    r"""|[\w.]+(?=[({]| \{)"""
    r"""|&\w+|\{(?!\{)|[ \t"'`:=+._>|(\[\]-])|\s++(?=[{\[]|type\s*=|(?:default|value)\b)){0,200}+"""
)
_VALUE = (
    rf"(?:[\w.]+\(|lib\.mk\w+ )?(?P<value>(?:{_QUOTED}|(?:{_HOLE}|[\w.%$+/-]|,\d)++"
    r"(?: [KMGT]i?B?\b)?)(?P<sum> [*+/?] [^\n,]*)?)\)?"
)
_ENTRY = re.compile(
    r"""(?P<gap>(?:[\s,;"'`|-]|\.\.\.)*+)(?P<key>[A-Za-z][\w.-]{0,60}+(?: (?:- )?[A-Z]\w*){0,3})"""
    rf"""["'\]]{{0,2}}[ \t]*(?:=>|\|=|[:=<])[ \t]*{_VALUE}"""
)
_ASSIGNED = r"""["'\]]{0,2}[ \t]*(?:=>|[:=])"""
_GIVEN = re.compile(rf"""{_ASSIGNED}|\.["']?(?:cpu|memory|ephemeral|nodefs|imagefs)""")
_DEFINITION = re.compile(
    rf"""(?m)(?<![^\s"])(\w+)"?(?:=|[ \t]*+[:=][ \t]+)({_QUOTED}|[^\s"'{{\[|][^\s"']*+)"""
)
_REFERENCE = re.compile(r"\$\{(?:local\.|var\.)?(\w+)}|\$(\w+)|\{\{ ?(\w+) ?}}|\blocal\.(\w+)")
#: A line that a template has yet to fill in.
PLACEHOLDER = re.compile(r"(?m)^[ \t]*+(?:[$%]\{.*}|\{[{%].*[%}]})[ \t]*$")


class Found(NamedTuple):
    #: Where it starts in the text.
    at: int
    words: tuple[str, ...] = ()
    #: In the text's own spelling.
    fields: dict[str, Any] = {}  # noqa: RUF012
    #: A line that names a reservation or a threshold, but whose value cannot be made out.
    unread: str | None = None


def without_remarks(text: str) -> str:
    """Comments, and the older values that a diff, a plan or kubectl's annotation shows."""
    if re.search(r"(?m)^(@@ -\d|diff --git|\+ *+[\"\w-]+.*[:=])", text):
        text = re.sub(r"(?m)^\+", " ", re.sub(r"(?m)^-.*\n?", "", text))
    text = re.sub(r"""(?m)^[ \t]*+[+~] (?=["\w])""", lambda m: " " * len(m[0]), text)
    return re.sub(
        r"""(?m)(?<!\S)(?:#(?!!)|//).*|(?<!\S)/\*\s(?s:(?!/\*).){0,5000}?\*/"""
        r"""|^[ \t]*+(?:;|"?description\b).*"""
        r"""|last-applied-configuration(?:"?: ".*|:[ |]*\n.*|.*)|(?:"[^"\n]{0,200}"|\b\w+) -> """,
        "",
        text,
    )


def plain(text: str) -> str:
    """With strings unescaped, continued lines joined, and the variables that it sets filled in."""
    lines = []
    for line in flags.retyped(without_remarks(text)).split("\n"):
        indent = "\n  " + line[: min(_indent(line), 200)]
        lines.append(re.sub(r"(?<!\\)(?:\\++r)?\\++n", indent, line))
    text = re.sub(r"\\[ \t]*+\n\s*+", " ", without_remarks("\n".join(lines)))
    text = re.sub(r"""(?<!\\)\\++(?=["<$'])|Environment="?""", "", text)
    text = re.sub(r"\\u003c|&lt;", "<", text)
    text = re.sub(
        r"(?i)(kube|system)_(cpu|memory|\w{9}_storage|pid)_reserved", r"\1_reserved_\2", text
    )
    return _filled(_filled(_from_log(text)))


def _from_log(text: str) -> str:
    """The kubelet logs its settings as Go's structures, after its flags with all their defaults."""
    text = re.sub(r"FLAG: .*" if "Signal" in text else r'FLAG: \S+="(\[])?"', "", text)
    text = re.sub(
        r"\{i:\{value:(\d+) scale:(-?\d)} d:\S+ s:(\S*) \S+}",
        lambda m: m[3] or f"{m[1]}e{m[2]}",
        text,
    )
    return re.sub(
        r"""\{"?Signal"?:"?([\w.]+).{0,60}?Quantity"?:"?([\w.<>]+)\W+Percentage"?:(\d\.?\d*)}[^{}]*}""",
        lambda m: f" {m[1]}: {m[2] if m[2][0].isdigit() else f'{float(m[3]) * 100:g}%'}",
        text,
    )


def _filled(text: str) -> str:
    values: dict[str, set[str]] = {}
    for name, value in _DEFINITION.findall(text):
        values.setdefault(name, set()).add(value.rstrip(",").strip("\"'"))
    used = set()

    def fill(reference: re.Match[str]) -> str:
        name = reference[reference.lastindex or 0]
        value, *others = values.get(name) or [reference[0]]
        # Flags count where they are set, however many times a variable is added to.
        if any("--" in each for each in (value, *others)):
            return ""
        if others or reference[0] in value or len(value) > 200:
            return reference[0]
        used.add(name)
        return value

    text = _REFERENCE.sub(fill, text)
    return _DEFINITION.sub(lambda each: "" if each[1] in used else each[0], text)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _line(text: str, at: int) -> str:
    start = max(text.rfind("\n", max(0, at - 4000), at) + 1, at - 4000)
    return text[start : at + 4000].partition("\n")[0]


def settings(text: str) -> Iterator[Found]:
    """`text` has been made `plain`."""
    found: list[Found] = []

    def taken(match: re.Match[str]) -> str:
        flag = _flag(match, _line(text, match.start()))
        found.extend([flag] if flag else [])
        return re.sub(r"\S", "~", match[0]) if flag else match[0]

    rest, end = _FLAG.sub(taken, text), 0
    for name in _NAME.finditer(rest):
        if name.start() >= end:
            is_map = ALIASES[squashed(name[0])] in STRING_MAPS
            value, end = _map(rest, name) if is_map else _scalar(rest, name)
            if value is None and is_map and _GIVEN.match(rest, name.end()):
                found.append(Found(name.start(), unread=_line(text, name.start()).strip()))
            elif value or value == {}:
                found.append(Found(name.start(), fields={name[0]: value}))
    for more in re.finditer(r"(?<!\S)\$\{?\w*(ARGS|FLAGS|OPTS)}?(?!\S)", rest):
        if "kubelet" in _line(text, more.start()).lower():
            found.append(Found(more.start(), (more[0],)))
    return iter(sorted(found, key=lambda each: each.at))


def _flag(match: re.Match[str], line: str) -> Found | None:
    name, value = "--" + match["name"].replace("_", "-"), re.sub("[\"']", "", match["value"] or "")
    dashed, pairs = match["dashes"] == "--", re.match(r"[\w.-]+[=<]", value)
    if name in flags.SWITCHES and dashed and not match["equals"]:
        return Found(match.start(), (name,))
    if name.startswith("--config") and "kubelet" not in line:
        return None
    if not dashed and ("_" in match["name"] or not value):
        return None
    # `eviction-hard = {` starts a block, and "--max-pods and" is prose.
    below = not dashed and "\n" in match[0] and "value" not in match[0]
    spaced = (pairs or re.match(_SCALAR, value)) and not below
    if not (match["equals"] or spaced):
        return None
    wrapped = re.search(r"kubelet-arg\W{1,6}$", line.partition(match[0].partition("\n")[0])[0])
    if dashed and flags.runs_k3s([line]) and not wrapped:
        # k3s knows no such flag, or has one of its own by that name.
        return Found(match.start(), (f"{name[2:]}={value}",))
    return Found(match.start(), (f"{name}={value}", *(match["rest"] or "").split()))


def _value(match: re.Match[str]) -> str | None:
    """An expression is marked as a variable, so that its figure is unknown."""
    value = match["value"]
    if match["sum"] or re.match(r"<%|[A-Za-z_]\w*[._]\w", value):
        return "${" + value + "}"
    return None if value in ("null", "nil", '""', "''") else value.strip("\"'`")


def _scalar(text: str, name: re.Match[str]) -> tuple[Any, int]:
    field, after = ALIASES[squashed(name[0])], text[name.end() : name.end() + 1000]
    if field == "enforceNodeAllocatable":
        each = r"pods|none|(?:kube|system)-reserved(?:-compressible)?"
        listed = re.match(
            rf"""{_ASSIGNED}(?:(?:[\s"',\[{{-]|map|:{{}})*+(?:{each})\b(?!"?[:=](?!{{}})))+""",
            after,
        )
        return (
            (re.findall(each, listed[0]), name.end() + listed.end())
            if listed
            else (None, name.end())
        )
    if field in ("mergeDefaultEvictionSettings", "cgroupsPerQOS"):
        switch = re.match(rf"(?i){_ASSIGNED}\W*(true|false)", after)
        return switch and switch[1], name.end()
    given = re.match(rf"{_ASSIGNED}[ \t]*{_SCALAR}{_VALUE}", after)
    return (_value(given), name.end() + given.end()) if given else (None, name.end())


def _map(text: str, name: re.Match[str]) -> tuple[Any, int]:
    """The entries, a variable that stands for them, or None; and where they end."""
    opening = _OPENING.match(text, name.end())
    assert opening
    at, found = opening.end(), {}
    # As in `kube-reserved.cpu = 1` and `SYSTEM_RESERVED_CPU=1`.
    single = re.fullmatch(r"""["']?[._\[]?["']?""", opening[0])
    closes, outer, inner = "{" in opening[0], _indent(_line(text, name.start())), None
    while (entry := _ENTRY.match(text, at)) and entry["key"] not in found:
        key, indent = squashed(entry["key"]), _indent(_line(text, entry.start("key")))
        inner = indent if inner is None else inner
        inside = closes or indent > outer
        # An unknown key inside the block is kept, so that it is refused by name.
        known = key in KEYS and ("." in KEYS[key][0]) == ("evict" in name[0].lower())
        if key in ALIASES or not (known or inside) or (indent < inner and not closes):
            break
        found[entry["key"]], at = _value(entry), entry.end()
        if single and "\n" not in entry["gap"]:
            break
    if found:
        return found, at
    after = text[name.end() : name.end() + 1000]
    if re.match(rf"{_ASSIGNED}[ \t]*(\{{\s*}}|(map)?\[])", after):
        return {}, name.end()
    if re.match(rf"""(?i){_ASSIGNED}[ \t]*(null|nil|true|false|""|''|<none>)""", after):
        return "", name.end()
    given = re.match(rf"{_ASSIGNED}[ \t]*{_VALUE}", after)
    value = _value(given) if given else None
    return (value if value and re.search(rf"{_HOLE}|\$\w", value) else None), name.end()


class Blocks:
    """The titles of the blocks that each line is indented under."""

    def __init__(self, text: str) -> None:
        self._starts: list[int] = []
        #: A block is its title, or "" until a `name` in it gives one, and where it starts.
        self._open: list[tuple[list[Any], ...]] = []
        stack: list[tuple[int, list[Any]]] = [(-1, ["", 0])]
        for line in re.finditer(r"(?m)^([ \t]*+)(- +)?(\S.*)", text):
            indent, rest = len(line[1]), line[3]
            # The dashes of a YAML list may stand level with its key, and so may a script's `fi`.
            while stack[-1][0] >= indent + bool(line[2]) or len(stack) > 64:
                stack.pop()
            if rest.startswith("---"):
                stack = [(-1, ["", line.start()])]
            if line[2]:
                stack.append((indent + 1, ["", line.start()]))
                indent += len(line[2])
            if named := re.match(r"""["']?name["']?\s*[:=]\s*["']?([\w.-]+)""", rest):
                block = next((each for _, each in reversed(stack) if not each[0]), [""])
                block[0] = named[1]
            self._starts.append(line.start())
            self._open.append(tuple(each for _, each in stack))
            title = re.search(r"""([\w-]+)["']?[\s:=]*+(?:[{\[(|>]|<<.*)*\s*$""", rest[-200:])
            stack.append((indent, [title[1] if title else "", line.start()]))

    def around(self, at: int) -> tuple[tuple[str, int], ...]:
        line = bisect_right(self._starts, at) - 1
        return tuple((title, start) for title, start in self._open[line]) if line >= 0 else ()
