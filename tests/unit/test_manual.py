"""The manual's links lead somewhere, its commands exist, and the output that it shows is real."""

import re
import shlex

import pytest

from allocwatch.cli.main import main
from tests.testbed import REPOSITORY
from tests.unit.store.support import run

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
#: Not a namespace, a Helm release or a folder of that name.
COMMAND = re.compile(
    r"(?:^|\$ |\$\(|\| |-- +|sudo |kubectl |bin/)allocwatch ((?:(?!\$\()[^|#\n])+)"
)


def name(page):
    return str(page.relative_to(REPOSITORY))


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def leads_somewhere(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def commands(page):
    """The words after `allocwatch`, in code blocks and in code within a sentence."""
    blocks = [text for kind, text in BLOCK.findall(page.read_text()) if kind in ("sh", "console")]
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    for line in (*lines, *re.findall(r"`([^`]+)`", prose(page))):
        for found in COMMAND.findall(line):
            yield re.sub(r"\"[^\"]*\"|'[^']*'", "TEXT", found).split()


def flags(command):
    return {
        "--help",
        *(flag for each in command.params for flag in each.opts + each.secondary_opts),
    }


def exists(words):
    command = main if words[0].startswith("-") else main.get_command(None, words[0])
    used = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
    return command is not None and used <= flags(command)


SHOWN = [
    pytest.param(*match.groups(), id=f"{name(page)} {match[1].split()[0]}")
    for page in PAGES
    for kind, text in BLOCK.findall(page.read_text())
    if kind == "console" and (match := re.fullmatch(r"(?s)\$ allocwatch (.+?)\n(.+)", text))
]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_their_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_code_and_the_chart_name_only_pages_that_exist():
    patterns = ("src/**/*.py", "tests/**/*.py", "bpf/*.c", "deploy/**/*", "Makefile")
    files = [file for each in patterns for file in REPOSITORY.glob(each) if file.is_file()]
    named = {
        link for file in files for link in re.findall(r"docs/[\w/-]+\.md[#\w-]*", file.read_text())
    }
    assert "docs/runbook.md#allocwatchnodeoom" in named
    assert {link for link in named if not leads_somewhere(link, REPOSITORY / "README.md")} == set()


def test_the_commands_and_options_that_are_shown_exist():
    shown = [(name(page), words) for page in PAGES for words in commands(page)]
    assert {words[0] for _, words in shown} >= set(main.list_commands(None)), "each has an example"
    assert [(page, words) for page, words in shown if not exists(words)] == []


@pytest.mark.parametrize(("arguments", "shown"), SHOWN)
def test_the_output_that_is_shown_is_real(arguments, shown, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    refused = shown.startswith("Error:")
    result = run(*shlex.split(arguments), code=2 if refused else 0)
    output = result.stderr if refused else result.stdout
    pieces = re.split(r"(?m)^\.\.\.\n", shown)
    for piece in pieces:
        assert piece in output
    assert re.fullmatch("(?s:.*)".join(map(re.escape, pieces)), output)
