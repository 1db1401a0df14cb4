"""Slips in a script or a unit by which settings never reach the kubelet."""

import re
from collections.abc import Iterator

from allocwatch.model.budgets.flags import MENTION

_SCRIPT = re.compile(r"(?m)^[ \t]*+#!|bootstrap\.sh|^[ \t]*+(?:sudo )?(?:curl|k3s|kubelet|/\S+) ")
#: Each stands between a command and a later line of its flags.
_BREAKS = (
    (r"\\[ \t]+\n", "a space follows its backslash"),
    (r"\\\n[ \t]*+(?:#.*)?\n", "its backslash is followed by a comment or an empty line"),
    (r"(?<=[^\s\\(])[ \t]*+\n", "the backslash at its end is missing"),
)


def slips(text: str) -> Iterator[str]:
    edited = re.search(r"(?m)^[^#\n]{0,999}?\b(jq|sed)\b.{0,999}?(kubeReserved|evictionHard)", text)
    if edited and "kubelet-config.json" in text and "bootstrap.sh" not in text[: edited.start()]:
        yield (
            "EKS's bootstrap.sh writes its own kubeReserved and evictionHard into "
            "kubelet-config.json, over any earlier edit. Pass them with --kubelet-extra-args."
        )
    if "[Service]" in text and re.search(r"<[\d.]+(?<!%)%(?!%)", text):
        yield "In a systemd unit % starts a specifier, and some versions drop the line. Write %%."
    if re.search(r"\[(Service|Unit)]|ExecStart=", text) or not _SCRIPT.search(text):
        return
    # Inside quotes and parentheses a line may end anywhere.
    bare = re.sub(
        r"""(?m)(?<!\S)#.*|(?<!\\)("(?:\\.|[^"\\]|\\\n){0,4000}+"|'[^']{0,4000}+'|=\([^()]{0,4000}+\))""",
        lambda m: re.sub(r"[\s<]", "_", m[0]) if m[1] and "bootstrap.sh" not in m[0] else m[0],
        text,
    )
    last = max((each.start() for each in MENTION.finditer(text)), default=-1)
    for pattern, cause in _BREAKS:
        for found in re.finditer(rf"{pattern}(?=[ \t]*+['\"]?--\w)", bare[: last + 3]):
            above = text[max(0, found.start() - 9999) : found.start()].splitlines() or [""]
            line = above[-1].strip()
            # A here-document may list flags one to a line.
            head = next((x for x in reversed(above) if not x.strip().startswith("--")), "<<")
            later = re.match(r"(?:[ \t]*+(?:['\"]?--|#).*\n?)+", text[found.end() :][:9999])
            if (
                later
                and MENTION.search(later[0])
                and re.match(r"(?!#).*\w", line)
                and "<<" not in head
            ):
                yield f"The line `{line[-60:]}` is not continued: {cause}. Later flags are lost."
                return
    if re.search(r"(?m)^[^#\n]*(?:--|-arg[ =])eviction-(?:hard|soft)[= ][\w.]+<", bare) and (
        "<<" not in bare
    ):
        yield "A shell takes the unquoted < of a threshold for a redirection. Put it in quotes."
