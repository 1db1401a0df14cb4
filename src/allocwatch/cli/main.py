"""The `allocwatch` command. Each subcommand is imported only when it is run."""

import errno
import gc
import importlib
import os
import sys
from typing import IO, Any

import click

from allocwatch import __version__
from allocwatch.cli.cluster_options import kubectl_options, refuse_kubectl_options
from allocwatch.model.errors import UserError

#: Each is the click command of the same name in the module of the same name.
COMMANDS = (
    *("nodes", "why", "top", "serve", "whois", "explain"),
    *("audit", "capture", "record", "report", "review", "recommend"),
)
#: A sample is thousands of objects with no cycle. By default, Python searches each several times.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class _Refusal(click.ClickException):
    exit_code = 2

    def show(self, file: IO[Any] | None = None) -> None:
        from allocwatch.views.text import plain

        try:
            sys.stdout.flush()
        except OSError:
            # Python would fail again as it flushes on exit, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        click.ClickException("\n".join(map(plain, self.message.split("\n")))).show(file)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"allocwatch.cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def main(self, *args: Any, **options: Any) -> Any:
        _fill_closed_streams()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            return super().main(*args, **options)
        except OSError as error:
            _Refusal(_explain(error)).show()
            sys.exit(_Refusal.exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise _Refusal(str(error)) from error


def _fill_closed_streams() -> None:
    """Python leaves them as None. Input is then empty, and output fails as it would in C."""
    for name, mode, flags in (
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def _explain(error: OSError) -> str:
    why = error.strerror or str(error)
    if error.errno == errno.EMFILE:
        return f"{why}. Raise the limit on open files (ulimit -n)."
    if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EBADF):
        return f"Cannot write the output: {why}."
    return f"{error.filename}: {why}." if error.filename else f"{why}."


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@kubectl_options
def main() -> None:
    """Who overran this node's Allocatable or reservations, did it hurt, and what to change.

    \b
    Examples:
      kubectl allocwatch nodes
      kubectl allocwatch why -n shop deploy/checkout
      sudo allocwatch top
      sudo allocwatch top --demo
      kubectl describe node NAME | allocwatch explain --node -
    """
    if click.get_current_context().invoked_subcommand in ("serve", "capture"):
        refuse_kubectl_options("--on NODE, which this command does not take")
