"""From an installer's spelling of the kubelet's settings to the kubelet's own."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from allocwatch.model.budgets import flags
from allocwatch.model.budgets.kubelet import FIELDS, SIGNAL_NAMES, Config
from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.errors import UserError


def squashed(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


#: The fields of a KubeletConfiguration that matter here, by their squashed name.
FIELD_NAMES = {squashed(name): name for name in FIELDS if not name.startswith("--")}
ALIASES = FIELD_NAMES | {
    "hardevictionthreshold": "evictionHard",
    "softevictionthreshold": "evictionSoft",
    "softevictiongraceperiod": "evictionSoftGracePeriod",
    "reservedcpus": "reservedSystemCPUs",
    "reservedresourcesconfig": "kubeReserved",
    "hardevictionthresholds": "evictionHard",
    "kubereservedcgroupname": "kubeReservedCgroup",
    "systemreservedcgroupname": "systemReservedCgroup",
}
#: Each key of a map, and the unit that its figure lacks.
KEYS = {squashed(name): (name, "") for name in (*RESOURCES, *SIGNAL_NAMES)} | {
    "cpumillicores": ("cpu", "m"),
    "memorymb": ("memory", "Mi"),
    "cpureservedmillicore": ("cpu", "m"),
    "memoryreservedmib": ("memory", "Mi"),
    "effectivecpureservedmillicore": ("cpu", "m"),
    "effectivememoryreservedmib": ("memory", "Mi"),
    "storage": ("ephemeral-storage", ""),
    "es": ("ephemeral-storage", ""),
}
STRING_MAPS = (
    "kubeReserved",
    "systemReserved",
    "evictionHard",
    "evictionSoft",
    "evictionSoftGracePeriod",
)
_VARIABLE = re.compile(r"(kube|system)_(master_)?(cpu|memory|ephemeral_storage|pid)_reserved")


def as_words(value: object, where: str) -> list[str]:
    """Flags as a map, as a list of `name=value` or of `{name, value}`, or as one string."""
    if isinstance(value, dict):
        value = [{"name": name, "value": each} for name, each in value.items()]
    words = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and "name" in item:
            given = item.get("value")
            for each in given if isinstance(given, list) else [given]:
                words.append(f"--{str(item['name']).lstrip('-')}={'' if each is None else each}")
        elif isinstance(item, str):
            text = "--" + item.strip().lstrip("-")
            words += flags.split(text) if re.match(r"[^=]*\s|.* --", text) else [text]
        elif item is not None:
            raise UserError(
                f"{where} holds {str(item)[:60]!r}, which is no flag. Write name=value."
            )
    return words


def from_fields(values: Mapping[Any, Any], where: str) -> tuple[Config, set[str]]:
    """The settings, and the keys that gave them."""
    config: Config = {}
    used = set()
    for key, value in values.items():
        if key == "eviction" and isinstance(value, dict):
            # As EKS Auto Mode nests them.
            config |= from_fields({f"eviction{name}": x for name, x in value.items()}, where)[0]
            used.add(key)
        field = ALIASES.get(squashed(key))
        if field is None or field == "featureGates":
            continue
        used.add(key)
        if field in STRING_MAPS and isinstance(value, str):
            separator = "<" if field in ("evictionHard", "evictionSoft") else "="
            value = flags.pairs(value, f"{where}.{key}", separator)
        elif field in STRING_MAPS and isinstance(value, dict):
            value = dict(_entries(value))
        elif field == "enforceNodeAllocatable" and isinstance(value, str):
            value = re.findall(r"\w[\w-]*", value)
        elif field in ("mergeDefaultEvictionSettings", "cgroupsPerQOS") and isinstance(value, str):
            value = value.lower() == "true"
        if value not in (None, {}, []):
            config[field] = value
    return config, used


def _entries(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        # TOML reads `memory.available`, unless it is quoted, as a table.
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{key}.")
        elif value is not None:
            name, unit = KEYS.get(squashed(f"{prefix}{key}"), (f"{prefix}{key}", ""))
            yield name, f"{value}{unit}"


def from_variables(values: Mapping[Any, Any], masters: bool) -> tuple[Config, set[str]]:
    """kubespray's variables: those for every node, or those for the control plane alone."""
    config: Config = {}
    used = set()
    for key, value in values.items():
        if (match := _VARIABLE.fullmatch(str(key))) and bool(match[2]) == masters:
            config.setdefault(f"{match[1]}Reserved", {})[match[3].replace("_", "-")] = value
            used.add(key)
    names = {"eviction_hard_control_plane": "evictionHard"}
    if not masters:
        names = {
            "eviction_hard": "evictionHard",
            "kubelet_max_pods": "maxPods",
            "kubelet_cgroup_driver": "cgroupDriver",
            "kubelet_enforce_node_allocatable": "enforceNodeAllocatable",
        }
        config["cgroupDriver"] = "systemd"
        for which in ("kube", "system"):
            # The switch names a cgroup. The amounts are reserved with it or without.
            used.add(f"{which}_reserved")
            if values.get(f"{which}_reserved") is True:
                unit = values.get(f"{which}_reserved_cgroups_for_service_slice", f"{which}.slice")
                named = str(values.get(f"{which}_reserved_cgroups", "{{"))
                config[f"{which}ReservedCgroup"] = f"/{unit}" if "{{" in named else named
    renamed = {field: values[key] for key, field in names.items() if key in values}
    return config | from_fields(renamed, "kubespray")[0], used | set(names)
