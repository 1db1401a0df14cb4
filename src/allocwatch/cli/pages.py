"""`--html OUT`"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from allocwatch.model.errors import UserError

F = TypeVar("F", bound=Callable[..., Any])


def html_option(told: str) -> Callable[[F], F]:
    where = click.Path(dir_okay=False, readable=False, allow_dash=True)
    return click.option("--html", metavar="OUT", type=where, help=told)


def check_page(html: str | None, output: str) -> None:
    """An earlier page can be made again. Anything else, such as the recording, cannot."""
    from allocwatch.views.report.page import OPENING

    if html == "-" and output == "json":
        raise UserError("--html - and -o json cannot share standard output. Give the page a name.")
    if html is None or html == "-":
        return
    path = os.path.expanduser(html)
    try:
        if not os.path.isfile(path):
            os.stat(os.path.dirname(path) or ".")
            return
        with open(path, "rb") as existing:
            found = existing.read(len(OPENING))
    except OSError as error:
        raise UserError(f"--html {path}: {error.strerror}. Choose another place.") from error
    if found not in (b"", OPENING.encode()):
        raise UserError(f"--html {path} exists and is not a report page. Choose another name.")


def write_page(html: str, page: str) -> None:
    try:
        with click.open_file(os.path.expanduser(html), "wb") as out:
            out.write(page.encode())
    except OSError as error:
        raise UserError(f"--html {html}: {error.strerror}. Choose another place.") from error
