"""The lock files in requirements/."""

import re
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.testbed import REPOSITORY
from tests.testbed.shell import run

FOLDER = REPOSITORY / "requirements"
SETTINGS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
RUNTIME = SETTINGS["project"]["dependencies"]
BUILD = [*SETTINGS["build-system"]["requires"], *SETTINGS["dependency-groups"]["build"]]
DEV = [*RUNTIME, *BUILD, *SETTINGS["project"]["optional-dependencies"]["dev"]]
WANTED = {"runtime": RUNTIME, "build": BUILD, "dev": DEV}


def pins(name):
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", (FOLDER / f"{name}.txt").read_text()))


@pytest.mark.parametrize("name", WANTED)
def test_a_lock_has_what_pyproject_asks_for_at_the_versions_that_are_tested(name):
    pinned = pins(name)
    for wanted in map(Requirement, WANTED[name]):
        version = pinned.get(canonicalize_name(wanted.name))
        assert version, f"{wanted} is missing. Run: make lock"
        assert version in wanted.specifier, "Run: make lock"
    assert pinned.items() <= pins("dev").items()


@pytest.mark.parametrize("name", WANTED)
def test_a_lock_names_no_index_and_no_path(name):
    text = (FOLDER / f"{name}.txt").read_text()
    assert set(re.findall(r"--[\w-]+", text)) == {"--hash"}
    assert not re.search(r"://|\s/", text)


def test_the_installed_lock_is_complete():
    assert "No broken requirements" in run(sys.executable, "-m", "pip", "check")


@pytest.mark.parametrize("file", ["Makefile", "deploy/Containerfile"])
def test_a_new_release_elsewhere_cannot_change_an_install_from_a_lock(file):
    text = (REPOSITORY / file).read_text()
    assert text.count("--require-hashes") == text.count("--require-hashes --no-deps") > 0


# `make setup` has installed them for x86-64 and 3.11.
@pytest.mark.parametrize(
    ("machine", "python"), [("aarch64", "3.11"), ("aarch64", "3.13"), ("x86_64", "3.13")]
)
def test_the_images_packages_have_wheels_with_those_hashes(machine, python, tmp_path):
    run(
        *(sys.executable, "-m", "pip", "download", "--only-binary=:all:"),
        *("--require-hashes", "--no-deps"),
        *(f"--platform=manylinux{libc}_{machine}" for libc in ("2014", "_2_24", "_2_28")),
        *(f"--python-version={python}", f"--dest={tmp_path}"),
        *(f"--requirement={FOLDER}/{name}.txt" for name in ("runtime", "build")),
    )
    assert list(tmp_path.glob(f"msgspec-*-cp{python.replace('.', '')}-*{machine}.whl"))
