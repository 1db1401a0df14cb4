"""Which container runtime the kubelet uses, and where that keeps its images."""

import json
import tomllib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from allocwatch.inputs.kubelet_settings import Files
from allocwatch.kube.processes import Daemon, option, text
from allocwatch.model.budgets.kubelet import runtime_named

#: Docker runs its containers through containerd.
_PROCESSES = {
    "containerd": ("containerd",),
    "cri-o": ("crio",),
    "docker": ("dockerd", "cri-dockerd", "containerd"),
}


class _Setting(NamedTuple):
    """A path that a runtime takes from a flag, or else from its file."""

    flag: str
    config: str
    key: tuple[str, ...]
    default: str


#: Docker comes first, since it keeps the images although containerd runs beside it.
_STORES = {
    "dockerd": _Setting(
        "--data-root", "/etc/docker/daemon.json", ("data-root",), "/var/lib/docker"
    ),
    "crio": _Setting(
        "--root",
        "/etc/containers/storage.conf",
        ("storage", "graphroot"),
        "/var/lib/containers/storage",
    ),
    "containerd": _Setting(
        "--root", "/etc/containerd/config.toml", ("root",), "/var/lib/containerd"
    ),
}
_SOCKET = _Setting(
    "--address",
    "/etc/containerd/config.toml",
    ("grpc", "address"),
    "/run/containerd/containerd.sock",
)


def in_use(daemons: Sequence[Daemon], stated: str | None) -> tuple[Daemon, ...]:
    """The kubelet and its runtime. `stated` is the runtime that the Node or the settings name."""
    kubelets = [each for each in daemons if each.role == "kubelet"]
    runtimes = [each for each in daemons if each.role == "runtime"]
    if runtime := runtime_named(stated or ""):
        runtimes = [each for each in runtimes if each.comm in _PROCESSES[runtime]]
    elif not any(each.comm == "cri-dockerd" or "--docker" in each.args for each in daemons):
        # No kubelet can talk to Docker without an adapter.
        runtimes = [each for each in runtimes if each.comm != "dockerd"]
    # k3s and RKE2 start a containerd of their own, in their own unit.
    homes = {each.cgroup for each in kubelets} - {"/"}
    own = {each.comm for each in runtimes if each.cgroup in homes}
    runtimes = [each for each in runtimes if each.comm not in own or each.cgroup in homes]
    return tuple(each for each in daemons if each in kubelets or each in runtimes)


def at_endpoint(
    used: Sequence[Daemon], endpoint: str | None, socket_of: Callable[[Daemon], str]
) -> tuple[Daemon, ...]:
    """Talos and Bottlerocket run a second containerd, for their own services."""
    rivals = [each for each in used if each.comm == "containerd"]
    wanted = _plain(endpoint or _SOCKET.default)
    others = [each for each in rivals if rivals[1:] and _plain(socket_of(each)) != wanted]
    return tuple(each for each in used if each not in others or others == rivals)


def _plain(address: str) -> str:
    return address.removeprefix("unix://").removeprefix("/var")


def socket(containerd: Daemon, files: Files) -> str:
    return option(containerd.args, "-a") or _read(_SOCKET, containerd, files)


def image_keeper(used: Sequence[Daemon]) -> Daemon | None:
    return next((each for comm in _STORES for each in used if each.comm == comm), None)


def image_folder(runtime: Daemon, files: Files, embedded: bool) -> str:
    store = _STORES[runtime.comm]
    # k3s's containerd blanks its command line.
    if embedded and runtime.comm == "containerd":
        return option(runtime.args, store.flag) or "/var/lib/rancher/k3s/agent/containerd"
    return _read(store, runtime, files)


def _read(setting: _Setting, runtime: Daemon, files: Files) -> str:
    if given := option(runtime.args, setting.flag):
        return given
    named = option(runtime.args, "-c", "--config", "--config-file")
    path = named if named and runtime.comm != "crio" else setting.config
    try:
        content = text(files.find(path))
        value = json.loads(content) if runtime.comm == "dockerd" else tomllib.loads(content)
        for key in setting.key:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return setting.default
    return value if value and isinstance(value, str) else setting.default
