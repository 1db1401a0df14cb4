"""The options that describe a node, for every command that needs one."""

import functools
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.inputs.documents import Document
    from allocwatch.kube.options import NodeOptions

_OPTIONS = (
    click.option(
        "--root",
        metavar="DIR|ARCHIVE",
        help="Where the node's sys, proc, etc and var are: a host mount or a capture.",
    ),
    click.option("--subtree", metavar="PATH", help="Treat this cgroup as the whole node."),
    click.option("--capacity", metavar="LIST", help="Capacity, such as cpu=16,memory=32Gi."),
    click.option(
        "--kubelet-flags",
        metavar="STRING",
        help="The kubelet's command line; '' is a default kubelet, and - standard input.",
    ),
    click.option(
        "--kubelet-config",
        metavar="FILE",
        help="A KubeletConfiguration, a /configz answer, or any file that sets the kubelet.",
    ),
    click.option("--node-group", metavar="NAME", help="One of the groups in an installer's file."),
    click.option(
        "--node",
        metavar="FILE",
        help="The Node as JSON, YAML or `kubectl describe node`; or symptoms, such as Events.",
    ),
    click.option("--pods", metavar="FILE", help="The node's pods as JSON or YAML."),
    click.option(
        "--api/--no-api",
        default=True,
        help="Ask the API server and the kubelet, as the pod's service account or by $KUBECONFIG.",
    ),
    click.option(
        "--node-name", metavar="NAME", envvar="NODE_NAME", help="The Node's name [$NODE_NAME]."
    ),
    click.option(
        "--kubelet-ca",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The CA of the kubelet's serving certificate, if it is not the cluster's.",
    ),
)
_FILES = ("kubelet_config", "node", "pods")
_PLAIN = ("capacity", "api", "node_name", "node_group", "kubelet_ca")


def node_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the node options to a command, which gets them as one argument, `options`."""

    @functools.wraps(command)
    def with_options(*args: Any, **given: Any) -> Any:
        names = ("root", "subtree", "kubelet_flags", *_FILES, *_PLAIN)
        options = _gather({name: given.pop(name) for name in names})
        return command(*args, options=options, **given)

    decorated: Callable[..., Any] = with_options
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _gather(given: dict[str, Any]) -> "NodeOptions":
    from allocwatch.kube.options import NodeOptions

    for name, value in given.items():
        # These end up in samples, which are JSON.
        if click.format_filename(str(value)) != str(value):
            raise UserError(f"{_flag(name)} is not UTF-8 text.")
    piped = [_flag(name) for name, value in given.items() if value == "-"]
    if len(piped) > 1:
        raise UserError(f"{' and '.join(piped)} cannot share standard input. Put one in a file.")
    flags, subtree = given["kubelet_flags"], given["subtree"]
    if flags == "-" and not (flags := _read("kubelet_flags", "-").text.strip()):
        raise UserError("--kubelet-flags - read nothing. For a default kubelet, give '' instead.")
    return NodeOptions(
        root=_root(given["root"]),
        subtree=posixpath.normpath("/" + subtree.strip("/")) if subtree else None,
        kubelet_flags=flags,
        **{name: given[name] for name in _PLAIN},
        **{name: _read(name, given[name]) for name in _FILES if given[name] is not None},  # type: ignore[arg-type]
    )


def _read(option: str, file: str) -> "Document":
    from allocwatch.inputs import documents

    name = f"{_flag(option)} {file}"
    try:
        return documents.read(
            None if file == "-" else Path(file).expanduser(), name, large=option in ("node", "pods")
        )
    except OSError as error:
        raise UserError(f"{name}: {error.strerror}. Give a file, or - for a pipe.") from error


def _root(given: str | None) -> Path:
    if given is None:
        return Path("/")
    root = Path(given).expanduser().absolute()
    if given == "-" or not root.is_dir():
        from allocwatch.inputs.archive import unpack

        root = unpack(None if given == "-" else root)
    if not any((root / name).is_dir() for name in ("sys", "proc", "etc", "var")):
        raise UserError(f"--root {given} has no sys, proc, etc or var. Give the folder above them.")
    return root
