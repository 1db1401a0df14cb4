"""A kubelet's settings out of its flags, its config file and its drop-ins."""

import math
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from allocwatch.inputs import documents, installers
from allocwatch.inputs.any_text import without_remarks
from allocwatch.inputs.documents import Document
from allocwatch.inputs.installer_files import KIND, MAX_SEARCHED, Reading
from allocwatch.inputs.installer_forms import STRING_MAPS
from allocwatch.inputs.installers import BY_SIZE, Installer
from allocwatch.inputs.node_groups import Piece, of_group
from allocwatch.inputs.paths import resolve
from allocwatch.inputs.strangers import what_it_is
from allocwatch.model.budgets import flags
from allocwatch.model.budgets.allocatable import Kubelet
from allocwatch.model.budgets.kubelet import SIGNAL_NAMES, Config, Settings, settings_from
from allocwatch.model.budgets.precedence import (
    K3S_OWN_FLAG,
    KUBELET_DEFAULTS,
    Layer,
    combine,
    of_flags,
)
from allocwatch.model.budgets.quantity import is_variable
from allocwatch.model.budgets.slips import slips
from allocwatch.model.errors import UserError

#: Under this key a config carries why the kubelet would not load it. As a map, drop-ins add to it.
_FAULTS = "--faults"
_FILE_FLAGS = {"--kubeconfig", "--config", "--config-dir"}


class RefusedError(UserError):
    """The kubelet would refuse these settings, and so do we."""


class Loaded(NamedTuple):
    kubelet: Kubelet | None
    notes: tuple[str, ...] = ()
    #: Why there is no kubelet, if that is because of a setting that it would refuse.
    refusal: str | None = None


class Files(NamedTuple):
    """The filesystem as the kubelet sees it."""

    root: Path
    cwd: str = "/"
    #: When the kubelet started, and so read its files, as wall time.
    read_at: float = math.inf

    def find(self, path: str) -> Path:
        return resolve(self.root, posixpath.join(self.cwd, path))

    def config(self, path: str, notes: list[str]) -> Config:
        file = self.find(path)
        if file.stat().st_mtime > self.read_at:
            notes.append(f"{path} changed after the kubelet started, so it may not be in effect.")
        return file_config(documents.read(file, path), notes)

    def drop_ins(self, folder: str | None, notes: list[str]) -> Iterator[Layer]:
        """In the kubelet's order: by name, with each subfolder in its place among the files."""
        entries = os.scandir(self.find(folder)) if folder else ()
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = posixpath.join(folder or "", entry.name)
            if entry.is_dir(follow_symlinks=False):
                yield from self.drop_ins(path, notes)
            elif entry.name.endswith(".conf"):
                yield Layer(path, self.config(path, notes), "patch")
            elif entry.name.endswith((".yaml", ".yml", ".json")):
                notes.append(f"The kubelet ignores {path}: a drop-in's name must end in .conf.")


def file_config(document: Document, notes: list[str]) -> Config:
    """A file that the kubelet itself reads."""
    reading = Reading(document, strict=True)
    if len(reading.pieces) != 1 or not reading.pieces[0].whole:
        raise _not_one(document, sum(each.whole for each in reading.pieces))
    notes += _remarks(document, reading)
    config, faults = reading.pieces[0].config, reading.pieces[0].faults
    return config | {_FAULTS: {f"in {document.name}, {fault}": True for fault in faults}}


def _not_one(document: Document, count: int) -> UserError:
    known = None if count else what_it_is(document.text[:MAX_SEARCHED], "--kubelet-config")
    return UserError(
        f"{document.name} holds {count or 'no'} {KIND}{'s' if count else ''}"
        f"{'' if count else ', and no reservation or threshold in any spelling'}. "
        + (
            known
            or "Give the kubelet's --config file, a /configz answer, or the file that sets it."
        )
    )


def _remarks(document: Document, reading: Reading) -> list[str]:
    strays = (
        f"{document.name}: {path} is not counted, because it is not where the kubelet's settings "
        "go. Check its place and indentation."
        for path in dict.fromkeys(reading.strays)
    )
    unread = (
        f"{document.name}: `{line}` is not counted, because its values cannot be made out. Give "
        "them with --kubelet-flags, such as --kube-reserved=cpu=1,memory=1Gi."
        for line in dict.fromkeys(reading.unread)
    )
    return [*dict.fromkeys(reading.notes), *strays, *unread]


def checked(config: Config, notes: list[str], running: bool = False) -> Settings:
    """A `running` kubelet has accepted its settings, so it may know more signals than we do."""
    kept: Config = {}
    for field, value in config.items():
        if field == _FAULTS:
            continue
        if isinstance(value, dict):
            value = {str(name): each for name, each in value.items()}
            for name, each in list(value.items()):
                if (
                    running
                    and field in ("evictionHard", "evictionSoft")
                    and name not in SIGNAL_NAMES
                ):
                    notes.append(f"The eviction signal {name[:60]} is not known, and is left out.")
                    del value[name]
                elif is_variable(each) and each != BY_SIZE:
                    notes.append(f"{field}.{name[:60]} is unknown: {each[:60]} was not expanded.")
        elif is_variable(value):
            notes.append(f"{field} is unknown: {value[:60]} was not expanded.")
            if field not in STRING_MAPS:
                continue
            value = flags.pairs(value, field, "<" if field.startswith("eviction") else "=")
        kept[field] = value
    settings = settings_from(kept)
    return replace(settings, faults=(*config.get(_FAULTS, ()), *settings.faults))


def from_user(
    command: str | None, document: Document | None, root: Path, group: str | None = None
) -> Loaded:
    """A whole kubelet as the user described it, with the usual defaults for the rest."""
    words = flags.split(command or "")
    flagless = words and not any(re.match(r"--?\w|\$", word) for word in words)
    if flagless and not (words[-1].endswith("kubelet") or flags.runs_k3s(words)):
        raise UserError(
            f"--kubelet-flags: {words[0][:60]!r} is not a flag. Write them like "
            "'--kube-reserved=cpu=1'; a file goes to --kubelet-config."
        )
    notes: list[str] = []
    installer = installers.EKS if any("/etc/eks/bootstrap.sh" in word for word in words) else None
    pieces: list[Piece] = []
    unchecked: list[str] = []
    text = document.text[:MAX_SEARCHED] if document else ""
    if document:
        reading = Reading(document)
        installer, pieces = reading.installer or installer, _choose(document, reading, group, notes)
        if not (installer or command or all(each.whole or each.words for each in pieces)):
            unchecked.append(
                "No installer is recognised here, so what is not set has the kubelet's own "
                "defaults. An installer may add to them; --node checks that against a real node."
            )
        if re.search(r"(?im)^[^\w\n]*+allocatable[^\w\n]*$", text):
            unchecked.append(f"{document.name} also shows a Node. Give it as --node too.")
    used = {"--kubelet-config": document, "--kubelet-flags": command}
    origin = " and ".join(name for name, value in used.items() if value is not None)
    kubelet = assemble(
        origin, [*pieces, Piece(None, words=tuple(words))], installer, Files(root), notes
    )
    found = [*slips(text), *slips(command or "")]
    in_file = any("evictionHard" in each.config for each in pieces)
    flagged = any("evictionHard" in each.config for each in kubelet.layers if each.kind == "flag")
    if kubelet.installer == installers.K3S.name and in_file and not flagged:
        found.append(K3S_OWN_FLAG)
    whole_command = {"--kubeconfig"} == {x.partition("=")[0] for x in words} & _FILE_FLAGS
    if whole_command and any(each.whole for each in pieces):
        found.append("The kubelet's command line has no --config, so it reads no such file.")
    kubelet = kubelet._replace(given=True, slips=tuple(found), unchecked=tuple(unchecked))
    return Loaded(kubelet, tuple(notes))


def _choose(
    document: Document, reading: Reading, group: str | None, notes: list[str]
) -> list[Piece]:
    pieces, remarks = reading.pieces, _remarks(document, reading)
    if not any(each.config or each.words or each.whole for each in pieces):
        if reading.strays or reading.unread:
            raise UserError(remarks[len(set(reading.notes))])
        text = document.text[:MAX_SEARCHED]
        if flags.MENTION.search(text) and not flags.MENTION.search(without_remarks(text)):
            remarks.append(
                f"{document.name} has reservations only in comments, which do not count."
            )
    count = sum(each.whole and not each.depth for each in pieces)
    if count > 1 or not (pieces or reading.installer):
        raise _not_one(document, count)
    notes += remarks
    chosen = of_group(pieces, group, document.name, notes)
    return [each._replace(origin="--kubelet-config") for each in chosen]


def assemble(
    origin: str,
    pieces: Sequence[Piece],
    installer: Installer | None,
    files: Files,
    notes: list[str],
) -> Kubelet:
    """In the kubelet's order: the installer's defaults, the file, its drop-ins, and flags."""
    if any(flags.runs_k3s(each.words) for each in pieces):
        installer = installers.K3S
    installer = installer or installers.KUBELET
    title = f"the defaults of {installer.name.partition(' (')[0]}"
    layers = [Layer(title, installer.defaults, "base" if installer.merges else "default")]
    layers += [] if "evictionHard" in installer.defaults else [KUBELET_DEFAULTS]
    flagged: list[Layer] = []

    def missed(flag: str, error: Exception) -> None:
        notes.append(
            f"{flag} {given[flag]} cannot be read ({getattr(error, 'strerror', error)}), so its "
            "settings are missed. Give them with --kubelet-config, or the node's files with --root."
        )

    try:
        for piece in pieces:
            words = flags.for_kubelet(piece.words)
            flagged += of_flags(piece.origin, words)
            notes += [
                *(
                    f"{x} was not expanded; flags in it are missed."
                    for x in flags.unexpanded(words)
                ),
                *(
                    f"{x[:80]} is not counted: it is no flag of the kubelet."
                    for x in flags.strays(words)
                ),
            ]
        given = combine(flagged).config
        if (main := given.get("--config")) and not any(each.whole for each in pieces):
            try:
                layers.append(Layer(main, files.config(main, notes)))
            except (OSError, ValueError) as error:
                missed("--config", error)
        layers += [
            Layer(each.origin, {_FAULTS: dict.fromkeys(each.faults, True)} | each.config)
            for each in pieces
        ]
        try:
            layers += list(files.drop_ins(given.get("--config-dir"), notes))
        except (OSError, ValueError) as error:
            missed("--config-dir", error)
        settings = checked(combine(layers + flagged).config, notes)
    except UserError as error:
        raise RefusedError(str(error)) from error
    return Kubelet(
        origin,
        settings,
        installer=installer.name if installer.defaults else None,
        formula=installer.formula,
        layers=(*layers, *flagged),
    )
