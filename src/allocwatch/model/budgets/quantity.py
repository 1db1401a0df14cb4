"""Kubernetes quantities, such as `500m`, `1.5Gi` and `1e9`, read exactly."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from allocwatch.model.budgets.node import RESOURCES, Resource, Resources
from allocwatch.model.errors import UserError

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_SCALES = {suffix: Fraction(10) ** power for suffix, power in _DECIMAL.items()} | {
    suffix: Fraction(2**power) for suffix, power in _BINARY.items()
}
_NUMBER = r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_QUANTITY = re.compile(rf"({_NUMBER})(?:([eE][+-]?[0-9]{{1,2}})|([a-zA-Z]*))")
_LARGEST = 2**63 - 1
_MEANT = {
    "mem": "memory",
    "ram": "memory",
    "cores": "cpu",
    "cpus": "cpu",
    "disk": "ephemeral-storage",
    "storage": "ephemeral-storage",
}


def quantity(value: object, field: str) -> Fraction:
    """The value of a quantity that is not negative. `field` names it in a refusal."""
    text = str(value).strip()
    match = _QUANTITY.fullmatch(text)
    if not match or (match[3] or "") not in _SCALES:
        raise UserError(f"{field}: {text[:60]!r} is not a Kubernetes quantity. {_hint(text)}")
    amount = Fraction(match[1] + (match[2] or "")) * _SCALES[match[3] or ""]
    if amount < 0:
        raise UserError(f"{field}: {text} is negative. Give 0 or more.")
    if amount > _LARGEST:
        raise UserError(f"{field}: {text} is larger than Kubernetes can hold. Check its suffix.")
    return amount


def is_variable(value: object) -> bool:
    """Whether a shell or a template has yet to fill it in."""
    return isinstance(value, str) and bool(re.search(r"\$[{(\w]|\{\{", value))


def _hint(text: str) -> str:
    if match := re.fullmatch(rf"({_NUMBER})\s*([kmgtp])i?b?", text, re.IGNORECASE | re.ASCII):
        number, letter = match[1], match[2].upper()
        if text.endswith(" m"):
            return f"Did you mean {number}m?"
        decimal = "k" if letter == "K" else letter
        return f"Did you mean {number}{letter}i (powers of 1024) or {number}{decimal} (of 1000)?"
    if text.endswith("%"):
        return "Only eviction thresholds take a percentage; give an amount such as 500m or 2Gi."
    if re.match(r"[0-9]+,[0-9]", text):
        return "Write decimals with a point, and thousands with no separator."
    return "Write it like 2, 500m, 1.5Gi or 1G."


def figure(resource: str, value: object, field: str) -> float:
    """Cores, bytes or tasks. Kubernetes rounds up, to a millicore or a whole number."""
    amount = quantity(value, field)
    return math.ceil(amount * 1000) / 1000 if resource == "cpu" else math.ceil(amount)


def resources(values: Mapping[str, object], field: str) -> Resources:
    """The resources that allocwatch follows, out of a resource list that may hold others."""
    return Resources.each(
        lambda name: figure(name, values[name], f"{field}.{name}") if name in values else None
    )


def hugepages(values: Mapping[str, object], field: str) -> int:
    pools = (name for name in values if name.startswith("hugepages-"))
    return sum(int(figure(name, values[name], f"{field}.{name}")) for name in pools)


def unknown_name(field: str, name: str, known: tuple[str, ...] = RESOURCES) -> UserError:
    import difflib

    close = difflib.get_close_matches(_MEANT.get(name.lower(), name.lower()[:60]), known, 1)
    hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
    return UserError(f"{field}: {name[:60]!r} is not known here. {hint}")


def spell(resource: Resource, value: float) -> str:
    """The shortest exact quantity, as it would be written in a setting."""
    if resource == "cpu":
        milli = round(value * 1000)
        return f"{milli}m" if milli % 1000 else str(milli // 1000)
    whole = round(value)
    if whole and resource != "pid":
        for suffix, power in reversed(_BINARY.items()):
            if whole % 2**power == 0:
                return f"{whole >> power}{suffix}"
    return str(whole)


def roughly(amount: float) -> str:
    """Bytes in a sentence. Up to 10Gi they are in Mi, as kubectl prints them."""
    for suffix, least in (("Ti", 2**40), ("Gi", 10 * 2**30), ("Mi", 2**20), ("Ki", 2**10)):
        if amount >= least:
            value = amount / 2 ** _BINARY[suffix]
            return f"{value:.{1 if value < 100 else 0}f}".removesuffix(".0") + suffix
    return f"{amount:.0f} bytes"
