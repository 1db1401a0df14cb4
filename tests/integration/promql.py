"""Holds the metrics and labels that a query names against the catalogue."""

import re

from allocwatch.views.metrics.catalogue import METRICS

_TARGET = {"job", "instance"}
_METRIC = re.compile(r"([\w:]*allocwatch_[\w:]+|\bkube_node_\w+|\bup\b|\bALERTS\b)(?:\{([^}]*)\})?")
_MATCHER = re.compile(r"(\w+)\s*(?:=~|!~|!=|=)")
_GROUPING = re.compile(r"\b(?:by|on|without|ignoring|group_left|group_right) ?\(([\w, ]*)\)")
_REPLACEMENT = re.compile(r'"(\w+)", "[^"]*", "(\w*)", "[^"]*"\)')


def exported():
    """The labels of every scraped series, by its name."""
    found = {
        "up": _TARGET,
        "kube_node_info": {"node", "os_image"},
        "kube_node_status_condition": {"node", "condition", "status"},
    }
    for metric in METRICS:
        name, labels = f"allocwatch_{metric.name}", {"node", *metric.labels} | _TARGET
        if metric.kind == "histogram":
            found |= {f"{name}_bucket": labels | {"le"}}
            found |= {f"{name}_count": labels, f"{name}_sum": labels}
        else:
            found[name] = labels
    return found


def labels_of(query, known):
    """The labels that a query can give. It fails on a metric or a label that does not exist."""
    replaced = _REPLACEMENT.findall(query)
    selectors = _METRIC.findall(query)
    assert selectors, f"no metric in {query}"
    labels = {made for made, _ in replaced}
    for name, matchers in selectors:
        assert name in known, f"no metric {name}"
        unknown = set(_MATCHER.findall(matchers)) - known[name]
        assert not unknown, f"{name} has no label {unknown}"
        labels |= known[name]
    used = {source for _, source in replaced if source}
    used |= set(re.findall(r"\w+", " ".join(_GROUPING.findall(query))))
    assert used <= labels, f"no label {used - labels} in {query}"
    return labels
