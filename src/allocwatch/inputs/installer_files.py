"""Finding the kubelet's settings in a file.

The kubelet's own file, and that of an installer in `installers.py`, is read by its structure, so
that a setting in the wrong place is told. Anything else is searched by `any_text.py`.
"""

import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from allocwatch.inputs import any_text, documents, installers
from allocwatch.inputs import installer_forms as forms
from allocwatch.inputs.documents import Bare, Document, MalformedError
from allocwatch.inputs.installers import Form, Installer
from allocwatch.inputs.node_groups import GROUPS, MASTERS, Piece, Trail
from allocwatch.model.budgets import flags
from allocwatch.model.budgets.kubelet import SIGNAL_NAMES, Config
from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.errors import UserError

KIND, API_VERSION = "KubeletConfiguration", "kubelet.config.k8s.io/v1beta1"
_WHOLE_CLUSTER = ("Cluster", "ClusterConfig", "ConfigMap", "NodeConfig", "Shoot", KIND)
_RESERVING = re.compile(
    r"(kube|system)\w*reserved|eviction(hard|soft)|(hard|soft)evictionthreshold|reservedresources\w+"
)
#: A Kubernetes object inside other text: its first key, and the lines that can be part of it.
_EMBEDDED = re.compile(
    r"(?m)^([ \t]*+)(?:apiVersion|kind): .*\n(?:\1(?:[ \t-]|\w+:\s)(?<!--).*\n|[ \t]*\n)+"
)
_KEYS = {*RESOURCES, *SIGNAL_NAMES}
_MAX_EMBEDDED = 4
MAX_SEARCHED = 4 * 2**20
_MAX_PIECES = 1000


class _At(NamedTuple):
    path: tuple[str, ...] = ()
    group: str | None = None
    marked: tuple[Installer, ...] = ()
    #: How many strings this one is inside of.
    depth: int = 0
    trail: Trail = ()

    def __str__(self) -> str:
        return ".".join(self.path)[-200:]

    def below(self, key: object) -> "_At":
        return self._replace(path=(*self.path, str(key)))

    def piece(self, **given: Any) -> Piece:
        return Piece(self.group, depth=self.depth, trail=self.trail, **given)


class Reading:
    """All that one file says about a kubelet. A `strict` one is a file that a kubelet reads."""

    def __init__(self, document: Document, strict: bool = False) -> None:
        self._name, self._strict = document.name, strict
        self.pieces: list[Piece] = []
        self.notes: list[str] = []
        #: Where a reservation or a threshold stands that no piece has.
        self.strays: list[str] = []
        #: The lines that name one, in a form that cannot be made out.
        self.unread: list[str] = []
        # The command that printed a file is often copied with it.
        text = re.sub(r"\A\s*+\S{0,100}[$#] (sudo )?cat [^<>\n]*", "", document.text)
        try:
            self._text(textwrap.dedent(text), _At())
        except RecursionError as error:
            raise UserError(f"{self._name} is nested deeper than any installer's file.") from error
        own = [each.whole and not each.depth for each in self.pieces] == [True]
        found = [] if own else installers.marked(any_text.without_remarks(text[:MAX_SEARCHED]))
        self.installer = next((each for each in found if each.defaults), next(iter(found), None))

    def _text(self, text: str, at: _At) -> None:
        try:
            found = documents.objects(Document(self._name, text), keep_bare=True)
        except MalformedError as error:
            if self._strict:
                raise
            if error.flaw and not at.depth and re.match(rf"(.*\n){{0,9}}kind: {KIND}", text):
                self.notes.append(
                    f"{self._name} is {error.flaw}. A kubelet would not load it as it stands."
                )
            return self._search(text, at)
        keys = set() if self._strict else {str(key) for each in found for key in each}
        if flat := keys & _KEYS and keys & {*forms.STRING_MAPS} and "kind" not in keys:
            self.notes.append(
                f"{self._name} has lost its indentation. If the real file looks like this, the "
                "kubelet ignores these settings."
            )
        dashed = sorted(x for x in keys if "-" in x and _RESERVING.fullmatch(forms.squashed(x)))
        if dashed and not (at.depth or "kind" in keys or any(map(installers.owners, found))):
            self.notes.append(
                f"{self._name} has {', '.join(dashed)}, which count here as flags. In its own file "
                "the kubelet ignores them: write evictionHard or kubeReserved there, as maps."
            )
        # Prose and scripts can be valid YAML by chance.
        if flat or any(re.search(r"[\s=]", key) for key in keys):
            return self._search(text, at)
        for each in found:
            self._object(each, at)
        return None

    def _search(self, text: str, at: _At) -> None:
        if len(text) > MAX_SEARCHED:
            raise UserError(
                f"{self._name} is no kubelet's or installer's file, and such text is searched up "
                f"to {MAX_SEARCHED >> 20}Mi. Give only the part with the kubelet's settings."
            )
        text = any_text.plain(text) + "\n"
        if hole := any_text.PLACEHOLDER.search(text):
            self.notes.append(f"{hole[0].strip()[:60]} was not expanded; what it does is missed.")
        text = any_text.PLACEHOLDER.sub("", text)
        blocks = any_text.Blocks(text)

        def inside(start: int) -> _At:
            return at._replace(depth=at.depth + 1, trail=at.trail + blocks.around(start))

        if at.depth < _MAX_EMBEDDED:
            text = _EMBEDDED.sub(lambda x: self._embedded(x[0], inside(x.start())), text)
        for each in any_text.settings(text):
            near = text[max(0, each.at - 9999) : each.at + 9999]
            self._found(each, inside(each.at), whole=bool(each.fields) and KIND in near)

    def _found(self, found: any_text.Found, at: _At, whole: bool) -> None:
        config = forms.from_fields(found.fields, self._name)[0]
        # To the kubelet itself, unlike an installer, an empty map is no thresholds at all.
        if found.fields == {"evictionHard" if whole else "HardEvictionThresholds": {}}:
            config = {"evictionHard": {}}
        words = found.words
        # Flags of one command add to each other.
        if words and self.pieces and self.pieces[-1].words and self.pieces[-1].trail == at.trail:
            words = self.pieces.pop().words + words
        if found.unread:
            self.unread.append(found.unread[:100])
        elif words or config:
            self.pieces.append(at.piece(config=config, words=words, whole=whole))
        if max(len(self.pieces), len(words)) > _MAX_PIECES:
            raise UserError(f"{self._name} has over {_MAX_PIECES} settings. Give one node's.")

    def _embedded(self, text: str, at: _At) -> str:
        """Returns the text if it is still to be searched, and else as much blank space."""
        try:
            found = documents.objects(Document("", textwrap.dedent(text)), keep_bare=True)
        except MalformedError:
            return text
        if not all(each.get("kind") == KIND or installers.owners(each) for each in found):
            return text
        for each in found:
            self._object(each, at)
        return re.sub(r"\S", " ", text)

    def _string(self, text: str, at: _At) -> None:
        """Installers nest whole files in strings: patches, user data, scripts."""
        # kubectl keeps an older copy of the whole object there.
        if "annotations" in at.path or "managedFields" in at.path:
            return
        wanted = re.search(
            rf"{flags.MENTION.pattern}|{KIND}|max-?pods", any_text.without_remarks(text)
        )
        if wanted and at.depth < _MAX_EMBEDDED:
            self._text(textwrap.dedent(text), at._replace(depth=at.depth + 1))

    def _object(self, found: dict[Any, Any], at: _At) -> None:
        kind = found.get("kind")
        if isinstance(answer := found.get("kubeletconfig"), dict):
            # A whole answer, unlike an excerpt, has its defaults and leaves out only what is empty.
            whole = "syncFrequency" in answer
            empty: Config = {"evictionHard": {}, "enforceNodeAllocatable": []} if whole else {}
            return self._config(empty | answer, at, whole=True)
        if {"op", "value"} <= found.keys() and isinstance(path := found.get("path"), str):
            # One step of a JSON patch.
            found = found["value"]
            for key in reversed(path.split("/", documents.MAX_DEPTH)[1:] or [path]):
                found = {key.replace("~1", "/"): found}
            return self._object(found, at)
        owners = () if kind == KIND or self._strict else installers.owners(found)
        if kind == KIND or (not (kind or owners) and (self._strict or _kubelets_own(found))):
            return self._config(found, at, whole=True)
        if kind == "InitConfiguration" and (at.group or "").startswith("worker"):
            self.notes.append(
                f"{self._name}: a worker takes JoinConfiguration, and ignores {kind}."
            )
            return None
        metadata = found.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if kind and kind not in _WHOLE_CLUSTER and (name or str(kind).endswith("Configuration")):
            at = at._replace(group=at.group or str(name or kind))
        if not owners:
            return self._search(documents.dumped(found), at)
        at = at._replace(marked=owners, path=(kind,) if kind == "KubeletConfig" else ())
        top = next((each for each in owners if "" in each.places), None)
        used = self._take(top.places[""], found, at) if top else set()
        return self._walk({key: value for key, value in found.items() if key not in used}, at)

    def _walk(self, value: object, at: _At) -> None:
        if isinstance(value, str):
            self._string(value, at)
        elif isinstance(value, list):
            grouped = at.path and (at.path[-1] == "nodes" or GROUPS.fullmatch(at.path[-1]))
            for number, item in enumerate(value):
                group = at.group
                if grouped and isinstance(item, dict):
                    group = str(item.get("name") or f"{item.get('role', 'node')}-{number}")
                self._walk(item, at._replace(group=group))
        elif isinstance(value, dict):
            for key, inner in value.items():
                self._entry(inner, at.below(key))

    def _entry(self, value: object, at: _At) -> None:
        key = forms.squashed(at.path[-1])
        if value is None or value in ({}, []):
            return
        if form := _place(at, value):
            if key in ("masterkubelet", "controlplanekubelet"):
                at = at._replace(group=MASTERS)
            used = self._take(form, value, at)
            if form == "fields" and isinstance(value, dict):
                self._walk({name: each for name, each in value.items() if name not in used}, at)
        elif _RESERVING.fullmatch(key) or at.path[-1] in SIGNAL_NAMES:
            self.strays.append(str(at))
        elif key != "evictionminimumreclaim":
            self._walk(value, at)

    def _take(self, form: Form, value: Any, at: _At) -> set[str]:
        """Returns the keys of `value` that were read."""
        used: set[str] = set()
        if form == "flags":
            words = forms.as_words(value, f"{self._name}: {at}")
            self.pieces.append(at.piece(words=tuple(words)))
        elif form == "config":
            self._config(value, at)
        elif form == "fields":
            config, used = forms.from_fields(value, f"{self._name}: {at}")
            if config or at.group != MASTERS:
                self.pieces.append(at.piece(config=config))
        else:
            for group in (at.group, MASTERS):
                config, keys = forms.from_variables(value, masters=group == MASTERS)
                used |= keys
                self.pieces += [Piece(group, config)] if config else []
        return used

    def _config(self, found: dict[Any, Any], at: _At, whole: bool = False) -> None:
        config, faults = {}, []
        for key, value in found.items():
            meant = forms.FIELD_NAMES.get(forms.squashed(key))
            if meant == key:
                config[key] = value
            elif meant:
                self.notes.append(
                    f"{self._name}: the kubelet ignores {key!r}. Did you mean {meant}?"
                )
            else:
                # As after a slip of the indentation.
                self.strays += (str(at.below(path)) for path in _reserving(str(key), value))
        for field in forms.STRING_MAPS:
            entries = config[field] if isinstance(config.get(field), dict) else {}
            faults += [
                f'{field}.{key} is the number {value}, where a string is needed: write "{value}"'
                for key, value in entries.items()
                if isinstance(value, Bare | int | float)
            ]
        if whole and found.get("apiVersion", API_VERSION) != API_VERSION:
            faults.append(f"its apiVersion is {str(found['apiVersion'])[:60]}, not {API_VERSION}")
        self.pieces.append(at.piece(config=config, faults=tuple(faults), whole=whole))


def _kubelets_own(found: dict[Any, Any]) -> bool:
    """Whether an object with no kind is a KubeletConfiguration, or a part of one."""
    for key, value in found.items():
        field = forms.ALIASES.get(forms.squashed(key), key)
        inner = set(value) if isinstance(value, dict) else set()
        respelled = any(forms.squashed(x) in forms.KEYS for x in inner - _KEYS)
        if field in forms.STRING_MAPS and (field != key or respelled or isinstance(value, str)):
            return False
    nested = any(" > " in path for key, x in found.items() for path in _reserving(str(key), x))
    fields = found.keys() & {*forms.FIELD_NAMES.values()}
    return not found or bool(fields & {*forms.STRING_MAPS} or (fields and not nested))


def _place(at: _At, value: object) -> Form | None:
    for installer in at.marked:
        for place, form in installer.places.items():
            keys = tuple(place.split("."))
            if at.path[-len(keys) :] == keys and (form == "flags" or isinstance(value, dict)):
                return form
    return None


def _reserving(path: str, value: object) -> Iterator[str]:
    key = path.rpartition(" > ")[2]
    lost = key in (*SIGNAL_NAMES, "cpu", "memory", "ephemeral-storage") and key == path
    in_text = isinstance(value, str | list) and flags.MENTION.search(str(value))
    if lost or in_text or _RESERVING.fullmatch(forms.squashed(key)):
        yield path
    elif isinstance(value, dict) and not key.startswith("eviction"):
        for name, inner in value.items():
            yield from _reserving(f"{path} > {name}", inner)
