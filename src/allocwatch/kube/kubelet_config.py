"""A running kubelet's settings: from its process, from its /configz, or as the user overrides."""

import math
import os
import re
from pathlib import Path

from msgspec.structs import replace

from allocwatch.inputs.documents import Document
from allocwatch.inputs.kubelet_settings import Files, Loaded, checked, file_config, from_user
from allocwatch.kube.k3s import from_k3s
from allocwatch.kube.options import NodeOptions
from allocwatch.kube.processes import Daemon, text
from allocwatch.model.budgets import flags
from allocwatch.model.budgets.allocatable import Kubelet
from allocwatch.model.budgets.precedence import KUBELET_DEFAULTS, Layer, combine, of_flags
from allocwatch.model.errors import UserError


def _start(root: Path, process: Daemon) -> float:
    booted = re.search(r"(?m)^btime (\d+)", text(root / "proc/stat"))
    if booted is None or process.started is None:
        return math.inf
    # The boot time is in whole seconds, and the kubelet takes a moment to open its files.
    return int(booted[1]) + process.started / os.sysconf("SC_CLK_TCK") + 2


def files_of(root: Path, kubelet: Daemon | None) -> Files:
    """Through the process where possible: on Talos, and from a pod, its files are not ours."""
    if kubelet:
        process = root / f"proc/{kubelet.pid}"
        try:
            if (process / "root").is_dir():
                return Files(process / "root", os.readlink(process / "cwd"), _start(root, kubelet))
        except OSError:
            pass
    return Files(root)


def from_configz(
    document: Document, kubelet: Daemon | None, notes: list[str] | None = None
) -> Kubelet:
    """/configz has all but the settings that exist only as flags."""
    given = flags.overrides(kubelet.args) if kubelet and not kubelet.embedded else {}
    only_flags = {name: value for name, value in given.items() if name.startswith("--")}
    config = file_config(document, []) | only_flags
    settings = checked(config, [] if notes is None else notes, running=True)
    return Kubelet("the kubelet's /configz", replace(settings, faults=()))


def from_options(options: NodeOptions) -> Loaded:
    return from_user(
        options.kubelet_flags, options.kubelet_config, options.root, options.node_group
    )


def from_process(kubelet: Daemon, files: Files) -> Loaded:
    """What a running kubelet was started with. Nothing is assumed of what cannot be read."""
    notes: list[str] = []
    try:
        if not kubelet.embedded:
            return Loaded(_standalone(kubelet, files, notes), tuple(notes))
        if kubelet.comm.startswith("k3s") and (found := from_k3s(kubelet, files, notes)):
            return Loaded(found, tuple(notes))
    except OSError as error:
        fix = "Run as root" if isinstance(error, PermissionError) else "Give --kubelet-config"
        return Loaded(None, (f"The kubelet's configuration cannot be read: {error}. {fix}.",))
    except (UserError, ValueError) as error:
        refusal = None if kubelet.embedded else str(error)
        return Loaded(None, (f"The kubelet's configuration is not understood. {error}",), refusal)
    return Loaded(None, (f"{kubelet.comm} embeds the kubelet; only /configz has its settings.",))


def _standalone(kubelet: Daemon, files: Files, notes: list[str]) -> Kubelet:
    given = flags.overrides(kubelet.args)
    main, folder = given.get("--config"), given.get("--config-dir")
    # The default thresholds are applied while --config is loaded, and only then.
    layers = [KUBELET_DEFAULTS, Layer(main, files.config(main, notes))] if main else []
    layers += [*files.drop_ins(folder, notes), *of_flags("", kubelet.args)]
    origin = " and ".join(filter(None, ("the kubelet's flags", main, folder)))
    settings = checked(combine(layers).config, notes, running=True)
    return Kubelet(origin, settings, layers=tuple(layers))
