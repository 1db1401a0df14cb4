"""The settings of the kubelet inside k3s, which hides its own command line from /proc."""

import posixpath
from collections.abc import Iterator
from typing import Any

from allocwatch.inputs import documents, installers
from allocwatch.inputs.installer_forms import as_words
from allocwatch.inputs.kubelet_settings import Files, assemble
from allocwatch.inputs.node_groups import Piece
from allocwatch.kube.processes import Daemon, option, text
from allocwatch.model.budgets import flags
from allocwatch.model.budgets.allocatable import Kubelet


def from_k3s(process: Daemon, files: Files, notes: list[str]) -> Kubelet | None:
    """None where none of its files is found."""
    unit = f"/etc/systemd/system/{posixpath.basename(process.cgroup)}"
    units = list(_with_drop_ins(files, unit, ".conf")) if unit.endswith(".service") else []
    words = list(process.args)
    if not any(word.startswith("-") for word in words):
        # A drop-in replaces the command, after an empty ExecStart=.
        commands = "\n".join(text(files.find(path)) for path in units).split("\nExecStart=")
        words = flags.split(commands[-1], unit) if len(commands) > 1 else words
    main = option(words, "--config", "-c") or "/etc/rancher/k3s/config.yaml"
    configs = list(_with_drop_ins(files, main, ".yaml", ".yml"))
    listed: list[str] = []
    data: Any = "/var/lib/rancher/k3s"
    for path in configs:
        document = documents.read(files.find(path), path)
        lines = (line.strip() for line in document.text.splitlines())
        if any(line and not line.startswith(("#", "---")) for line in lines):
            for found in documents.objects(document):
                listed = as_words(found["kubelet-arg"], path) if "kubelet-arg" in found else listed
                listed += as_words(found.get("kubelet-arg+"), path)
                data = found.get("data-dir", data)
    # From 1.32 it writes its defaults there, and copies the user's config files beside them.
    folder = f"{option(words, '--data-dir', '-d') or data}/agent/etc/kubelet.conf.d"
    pieces = [
        Piece(None, words=tuple(listed), origin=main),
        Piece(None, words=("k3s", "agent", *words), origin="the command line of k3s"),
    ]
    origins = [*units[:1], *configs[:1]]
    if files.find(folder).is_dir():
        pieces[:0] = (
            Piece(None, each.config, whole=True, origin=each.origin)
            for each in files.drop_ins(folder, notes)
        )
        origins.append(folder)
    if not origins:
        return None
    kubelet = assemble(" and ".join(origins), pieces, installers.K3S, files, notes)
    return Kubelet(kubelet.origin, kubelet.settings, layers=kubelet.layers)


def _with_drop_ins(files: Files, path: str, *endings: str) -> Iterator[str]:
    if files.find(path).is_file():
        yield path
    if (folder := files.find(f"{path}.d")).is_dir():
        names = sorted(each.name for each in folder.iterdir() if each.name.endswith(endings))
        yield from (f"{path}.d/{name}" for name in names)
