"""Reading a finding's figures, and writing them in a sentence."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from allocwatch.model.budgets.node import RESOURCES, Finding
from allocwatch.model.budgets.quantity import spell


class Figures:
    """A figure that is absent raises KeyError, and one of another type ValueError."""

    def __init__(self, finding: Finding) -> None:
        self._figures, self.severity = finding.figures, finding.severity

    def __contains__(self, name: str) -> bool:
        return self._figures.get(name) is not None

    def number(self, name: str) -> float:
        return float(self.text(name))

    def text(self, name: str) -> str:
        if name not in self:
            raise KeyError(name)
        return str(self._figures[name])

    def mebibytes(self, name: str) -> str:
        return mebibytes(self.number(name))

    def whole(self, name: str) -> str:
        """A recording gives every number as a float. A limit can also be "max"."""
        return "max" if self.text(name) == "max" else f"{self.number(name):.0f}"

    def each(self, prefix: str = "", suffix: str = "") -> dict[str, str]:
        """The names that have this beginning and end, by what stands between."""
        names = (n for n in self._figures if n.startswith(prefix) and n.endswith(suffix))
        return {name.removeprefix(prefix).removesuffix(suffix): name for name in names}

    def resources(self, prefix: str = "") -> str:
        """As in a kubelet's flag."""
        known = ((r, self.number(prefix + r)) for r in RESOURCES if prefix + r in self)
        return ",".join(f"{r}={spell(r, value)}" for r, value in known if value) or "nothing"


class Wording(NamedTuple):
    message: str | Callable[[Figures], str]
    fix: str | Callable[[Figures], str]


def mebibytes(value: float) -> str:
    return f"{value / 2**20:.0f}Mi"


def listed(names: Iterable[str], most: int = 3) -> str:
    every = list(names)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more
