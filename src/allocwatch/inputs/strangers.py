"""What a text is, for the message that turns it down."""

import re

from allocwatch.model.budgets.flags import MENTION

#: How each kind is told, where it goes if it has a place, and what to say.
_KINDS = (
    (
        r"\0",
        None,
        "It is binary, compressed, or UTF-16 without a byte-order mark. Give plain text.",
    ),
    (
        r"(?im)^[^\w\n]*+(allocatable|capacity)[^\w\n]*$"
        r"|was low on resource|MEMORY\(bytes\)|^[^\w\n]*+Mem: +\d",
        "--node",
        "It describes a node or its symptoms: give it to `explain --node`.",
    ),
    (r"oom-kill|Killed process", "whois", "It is a kernel log: give it to `allocwatch whois -`."),
    (
        rf"(?m)^[ \t]*+(?:#|//)[^\n]{{0,200}}?(?i:{MENTION.pattern.removeprefix('(?i)')})",
        None,
        "Its settings are commented out.",
    ),
    (MENTION.pattern, "--kubelet-config", "It has kubelet settings: give it as --kubelet-config."),
    (
        r"(?i)base64,|user_?data\W{1,9}[\w+/]{80}|\A\s*+[\w+/]{60}[\w+/=\s]*\Z",
        None,
        "It has base64 in it. Decode that with `base64 -d`, and give the result.",
    ),
    (
        r"\b(?:template)?file\(|\{\{-? *(?:include|toYaml)",
        None,
        "It is a template that takes in other files. Give those, or what it renders.",
    ),
    (
        r'(?m)^(?:module|resource|variable) "',
        None,
        "It is Terraform. Give the file with the node's user data or the kubelet's arguments.",
    ),
)


def what_it_is(text: str, given_as: str) -> str | None:
    for pattern, place, sentence in _KINDS:
        if place != given_as and re.search(pattern, text):
            return sentence
    kind = re.search(r'(?im)^[^\w\n]*+kind"?:\s*"?(\w{1,60})', text)
    return kind and f"It is a {kind[1]}. Give the kubelet's own file, or the one that sets it up."
