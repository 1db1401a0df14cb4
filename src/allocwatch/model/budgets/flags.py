"""The kubelet's command line, as it is in /proc or as people paste it."""

import re
import shlex
from collections.abc import Iterator, Sequence

from allocwatch.model.budgets.kubelet import FIELDS, Config
from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.budgets.quantity import is_variable
from allocwatch.model.errors import UserError

#: The KubeletConfiguration field of each flag. One that has no field keeps its own name.
_FIELD_OF = {
    "--kube-reserved": "kubeReserved",
    "--system-reserved": "systemReserved",
    "--eviction-hard": "evictionHard",
    "--eviction-soft": "evictionSoft",
    "--eviction-soft-grace-period": "evictionSoftGracePeriod",
    "--feature-gates": "featureGates",
    "--container-runtime-endpoint": "containerRuntimeEndpoint",
    "--cgroup-root": "cgroupRoot",
    "--enforce-node-allocatable": "enforceNodeAllocatable",
    "--kube-reserved-cgroup": "kubeReservedCgroup",
    "--system-reserved-cgroup": "systemReservedCgroup",
    "--kubelet-cgroups": "kubeletCgroups",
    "--cgroup-driver": "cgroupDriver",
    "--cgroups-per-qos": "cgroupsPerQOS",
    "--reserved-cpus": "reservedSystemCPUs",
    "--cpu-manager-policy": "cpuManagerPolicy",
    "--cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "--max-pods": "maxPods",
    "--memory-manager-policy": "memoryManagerPolicy",
    "--reserved-memory": "reservedMemory",
} | {name: name for name in (*FIELDS, "--config", "--config-dir") if name.startswith("--")}
FLAG_OF = {field: flag for flag, field in _FIELD_OF.items()}
_SEPARATORS = {
    "--kube-reserved": "=",
    "--system-reserved": "=",
    "--eviction-hard": "<",
    "--eviction-soft": "<",
    "--eviction-soft-grace-period": "=",
    "--feature-gates": "=",
    "--cpu-manager-policy-options": "=",
}
SWITCHES = ("--cgroups-per-qos", "--experimental-allocatable-ignore-eviction")
_ASSIGNMENT = re.compile(r"(?:Environment=)?(\w+)\+?=\s*")
_WRAPPER = re.compile(r"--kubelet-(extra-)?args?=|--extra-config=kubelet\.")
#: Any spelling of a setting that holds something back, where it is given a value.
MENTION = re.compile(
    r"(?i)(?<![/a-z])((kube|system)[-_]?(\w{1,30}_)?reserved(_cpu|_memory|_es)?|eviction[-_]?(hard|soft))"
    r"""(?=["'\\]{0,2}\s?[=:.\]]|\s{1,99}["']?[a-z.-]{1,30}[=<])|--(kube|system)-reserved$"""
)
_STRAY = re.compile(
    rf"{MENTION.pattern}|^-*(kube|system)[-_]?reserved$"
    r"|^,?(cpu|memory|ephemeral-storage)=|^,?\w+\.(available|inodesFree)<"
)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
#: What chat, wikis and word processors make of quotes, double dashes and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\ufeff", "\"\"''  ")
_LONGEST = 256 * 1024


def retyped(text: str) -> str:
    return re.sub(r"(?<![^\s'\"])[\u2013\u2014]-?(?=[a-z])", "--", text.translate(_TYPOGRAPHY))


def split(text: str, name: str = "--kubelet-flags") -> list[str]:
    """The words of a line from `ps`, a shell, a systemd unit or an environment file."""
    if len(text) > _LONGEST:
        raise UserError(f"{name} is over {_LONGEST // 1024}Ki. Give only the flags.")
    text = re.sub(r"(?m)^[ \t]*[#;].*$", "", retyped(text).replace("\r\n", "\n"))
    text = re.sub(r"\{\{[^{}]{0,200}}}", lambda found: "".join(found[0].split()), text)
    values: dict[str, str] = {}
    try:
        words = list(_words(re.sub(r"\\[ \t]*(\n|\Z)", " ", text), values))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name}: {error}. Check that it was pasted whole.") from error
    # The flags in a variable were taken where it was set.
    kept = [w for w in words if not ((whole := _VARIABLE.fullmatch(w)) and whole[1] in values)]
    used = set(_VARIABLE.findall(" ".join(kept)))
    kept = [w for w in kept if not ((sets := _ASSIGNMENT.match(w)) and sets[1] in used)]
    return [_VARIABLE.sub(lambda name: values.get(name[1], name[0])[:256], word) for word in kept]


def _words(text: str, values: dict[str, str]) -> Iterator[str]:
    """`Environment="KUBELET_ARGS=--a=1 --b=2"` is one word to a shell, and two flags."""
    # A remark after a flag may quote an older value.
    uncommented = re.sub(r"""("[^"]*"|'[^']*')|(?<=[ \t])#.*""", lambda m: m[1] or "", text)
    for word in shlex.split(uncommented):
        if assigned := _ASSIGNMENT.match(word):
            values[assigned[1]] = rest = word[assigned.end() :]
            if rest.startswith("--"):
                word = rest
        if re.search(r"[ \t\n]--\w|^--[\w-]+ ", word):
            yield from _words(word, values)
        else:
            yield word


def runs_k3s(words: Sequence[str]) -> bool:
    """Whether this is the command line of k3s or RKE2, or of their installer."""
    return bool(
        re.search(
            r"\b(k3s|rke2) (server|agent)\b|get\.(k3s|rke2)\.io|--kubelet-arg\b", " ".join(words)
        )
    )


def for_kubelet(words: Sequence[str]) -> list[str]:
    """The flags that reach the kubelet, out of those that an installer wraps them in."""
    own, found = not runs_k3s(words), []
    for before, word in zip(("", *words), words, strict=False):
        if wrapped := _WRAPPER.match(word):
            found.append("--" + word[wrapped.end() :].lstrip("-"))
        elif before == "--kubelet-arg" or (before == "--extra-config" and "kubelet." in word):
            found.append("--" + word.lstrip("-").removeprefix("kubelet."))
        elif own or _VARIABLE.fullmatch(word):
            found.append(word)
        elif _STRAY.search(word):
            # k3s knows no such flag. Without its dashes it is left for `strays`.
            found.append(word.lstrip("-"))
    return found


def unexpanded(words: Sequence[str]) -> list[str]:
    """The variables among pasted flags, whose values may hold more of them."""
    return [word for word in words if _VARIABLE.fullmatch(word)]


def strays(words: Sequence[str]) -> list[str]:
    """The words that look like a reservation or a threshold, but are part of no flag."""
    passed_over: list[str] = []
    list(_flags(words, passed_over))
    return [word for word in passed_over if _STRAY.search(word)]


def pairs(text: str, field: str, separator: str = "=") -> dict[str, str]:
    """A list such as `cpu=1,memory=2Gi`."""
    found: dict[str, str] = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, between, value = item.partition(separator)
        if not between and is_variable(item):
            names = ("memory.available", "nodefs.available") if separator == "<" else RESOURCES
            found = dict.fromkeys(names, item) | found
            continue
        if not between:
            example = "memory.available<500Mi" if separator == "<" else "cpu=0.5,memory=1Gi"
            raise UserError(f"{field}: {item[:60]!r} has no {separator!r}. Write {example}.")
        found[name.strip()] = value.strip()
    return found


def apply(config: Config, given: Config) -> Config:
    """Flags win over the file field by field. Only feature gates are merged."""
    gates = [each["featureGates"] for each in (config, given) if each.get("featureGates")]
    if len(gates) == 2 and isinstance(gates[0], dict):
        return config | given | {"featureGates": gates[0] | gates[1]}
    return config | given


def _flags(words: Sequence[str], passed_over: list[str]) -> Iterator[tuple[str, str]]:
    rest = list(reversed(words))
    while rest:
        name, equals, value = (word := rest.pop()).partition("=")
        name = name.replace("_", "-")
        if name not in _FIELD_OF:
            passed_over.append(word)
            continue
        if not equals and name in SWITCHES:
            value = "true"
        elif not equals:
            if not rest or rest[-1].startswith("--"):
                raise UserError(f"{name} has no value. Write {name}=VALUE.")
            value = rest.pop()
        # `ps` drops the quotes around "cpu=1, memory=1Gi".
        while value.endswith(",") and rest and not rest[-1].startswith(("-", "$")):
            value += rest.pop()
        yield name, value


def overrides(words: Sequence[str]) -> Config:
    """The fields that flags set."""
    return {field: value for each in in_turn(words) for field, value in each.items()}


def in_turn(words: Sequence[str]) -> Iterator[Config]:
    """Each flag's field. A map flag replaces the file's map, but adds to its own repeat."""
    config: Config = {}
    for name, value in _flags(words, []):
        field = _FIELD_OF[name]
        if name in _SEPARATORS:
            config[field] = config.get(field, {}) | pairs(value, name, _SEPARATORS[name])
        elif name == "--enforce-node-allocatable":
            items = filter(None, map(str.strip, value.split(",")))
            config[field] = [*config.get(field, ()), *items]
        elif name == "--reserved-memory":
            config[field] = f"{config.get(field, '')};{value}"
        else:
            config[field] = value
        yield {field: config[field]}
