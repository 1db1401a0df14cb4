"""The cgroups in what people paste: paths, lines of /proc/PID/cgroup, and the kernel's log."""

import re
from collections.abc import Sequence

from allocwatch.inputs.strangers import what_it_is
from allocwatch.model.advice.logged_kills import LoggedKill
from allocwatch.model.errors import UserError
from allocwatch.model.samples.cgroup_role import within

# A line of /proc/PID/cgroup, or a folder of the mounted hierarchy.
_PREFIX = re.compile(
    r"\d+:[\w,=]*:(?=/)"
    r"|.*?/sys/fs/cgroup(?:/(?:unified|systemd|memory|pids|cpu|cpuacct|cpu,cpuacct))?(?=/|$)"
)
#: Each fact of a report. Any may be missing, and the `cpuset` there is that of whoever ran out.
_FACTS = re.compile(
    r"(?P<start>invoked oom-killer)|(?P<stack>mem_cgroup_(?:out_of_memory|oom_synchronize)\+)"
    r"|memory: usage \d+kB,\s+limit\s+(?P<limit_kib>\d{1,16})kB"
    r"|cgroup stats for (?P<stats>/\S{0,4096}?):(?!\S)(?P<listed>\s+cache:)?"
    r"|constraint=CONSTRAINT_(?P<constraint>NONE|MEMCG|CPUSET|MEMORY_POLICY)"
    r"|(?P<whole>global_oom)|oom_memcg=(?P<limit>/[^,\s=]*+),"
    r"|task_memcg=(?P<path>/[^,\s]*)(?P<ended>,)?(?:\s*task=(?P<task>.{0,64}?),\s*pid=(?P<pid>\d{1,10}),?)?"
    r"|Task in (?P<old_path>/\S{0,4096}+)(?P<old_ended>\s+killed)?"
    r"(?:\s+as a result of limit of\s*(?P<old_limit>/[^\s>]*+(?!>))?)?"
    r"|Tasks in (?P<group>/\S*)\s+are going"
    r"|(?:Killed |SIGKILL to cgroup .{0,200}?/sys/fs/cgroup)(?P<oomd>/[^\s\"]+)(?:\"| due to)"
    r"|(?:(?P<of>[Mm]emory cgroup out|Out) of memory[^:\n]{0,40}:\s+)?Kill(?:ed)? process\s+"
    r"(?P<victim>\d{1,10})(?:, UID \d+,)?\s+\((?P<name>.{0,64}?)\)(?!\))"
    r"|victim process: (?P<event_name>[^,\n]{1,64}), pid: (?P<event_pid>\d{1,10})"
    r"|(?:anon|shmem)-rss:(?P<rss>\d{1,16})kB|oom_reaper: .{0,200}?shmem-rss:\d+"
    r"|oom_score_adj:(?P<adj>-?\d{1,4})"
)
_LOG = re.compile(
    r"oom[-_]kill|[Oo]ut of memory|Kill(ed)? process|_memcg=|Tasks? in /|cgroup stats for|Killed /"
    r"|victim process:|SIGKILL to cgroup"
)
#: Where a terminal has wrapped a line, inside a path or the list that has it.
_WRAP = re.compile(
    r"(?<=[\w/=,.-]{2})[ \t]*+\n[ \t]*+(?!\d{4}/|oom-kill:)"
    r"(?=[\w.@=,-]*?(?:[\w-]/[a-z\d]|,task|,pid=)|[\da-f_]{8}[\w.]*+(?: killed|\n))"
)
_WHOLE_NAME = re.compile(r".*(\.scope|\.service|[0-9a-f]{64})")


def is_log(arguments: Sequence[str]) -> bool:
    """A line that was not quoted comes as one argument for each word."""
    words = " ".join(
        "/" if each.startswith("/") and " " not in each else each for each in arguments
    )
    return _LOG.search(words) is not None


def paths(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Each as it was given, and from the root of the hierarchy."""
    lines = [
        x for each in arguments for x in (each.splitlines() if "\n" in each.strip() else [each])
    ]
    found = []
    for given in (line for line in lines if line.strip() or len(lines) == 1):
        path = given.strip()
        if prefix := _PREFIX.match(path):
            found.append((given, path[prefix.end() :]))
        elif " " in path and not path.startswith("/"):
            raise UserError(
                f"{path[:60]!r} is neither a cgroup's path nor an OOM line that has one. "
                + (what_it_is(" ".join(arguments)[: 2**20], "whois") or "")
            )
        else:
            found.append((given, path))
    return found


def kills(text: str) -> list[LoggedKill]:
    log, text = _Log(), _WRAP.sub("", text)
    for fact in _FACTS.finditer(text):
        log.take(fact)
    found = [each for each in log.kills if each.path or each.pid or each.limit]
    for each in found:
        if each.cut is None and not within(each.path or each.limit or "/", each.limit or "/"):
            # A victim is inside the cgroup at its limit, so this one was cut off.
            each.limit, each.constraint = None, "cgroup"
        if each.pid and not each.role and each.scope in ("container", "pod", "daemon"):
            each.path, each.cut = each.limit, None
    if any(each.path for each in found):
        return found
    named = dict.fromkeys(fact["stats"] for fact in _FACTS.finditer(text) if fact["stats"])
    victims = [each for each in found if each.pid]
    limits = {each.limit for each in victims}
    return [*(LoggedKill(path) for path in named if path not in limits), *victims] or [
        each for each in log.kills if each.scope
    ]


class _Log:
    """The facts come in a fixed order, so one that the last kill already has begins the next."""

    def __init__(self) -> None:
        self.kills = [LoggedKill()]
        #: The cgroup whose other processes die with the victim, and whose sizes are being read.
        self._grouped, self._sized = False, LoggedKill()

    def _open(self, new: object) -> LoggedKill:
        if new:
            self.kills.append(LoggedKill())
            self._grouped = False
        return self.kills[-1]

    def take(self, fact: re.Match[str]) -> None:
        kill = self.kills[-1]
        told = kill.path or kill.pid
        if fact["start"]:
            self._open(True)
        elif fact["stack"]:
            self._open(told).constraint = "cgroup"
        elif fact["limit_kib"]:
            kill = self._open(told and (kill.pid or kill.limit_bytes))
            kill.limit_bytes, kill.constraint = int(fact["limit_kib"]) << 10, "cgroup"
        elif fact["stats"] and not told:
            # Before 5.3 those below the cgroup at its limit follow it, and the first may be cut.
            sure = kill.limit_bytes or not fact["listed"]
            kill.limit = kill.limit or (fact["stats"] if sure else None)
        elif kind := fact["constraint"]:
            kill = self._open(told)
            kill.constraint = {"NONE": None, "MEMCG": "cgroup"}.get(kind, "numa")
            kill.limit = {"NONE": "/", "MEMCG": kill.limit}.get(kind)
        elif fact["whole"] or fact["limit"]:
            kill = self._open(told)
            kill.limit = None if kill.constraint == "numa" else fact["limit"] or "/"
        elif fact["path"] or fact["old_path"]:
            self._place(self._open(told), fact)
        elif path := fact["group"] or fact["oomd"]:
            same = fact["group"] and (path + "/").startswith(kill.path or "")
            inside = kill.path and kill.path.startswith(path) and fact["group"]
            kill = self._open(not (same or inside) or (self._grouped and kill.path != path))
            kill.path, kill.cut = kill.path if inside else path, kill.cut if inside else None
            kill.constraint = "userspace" if fact["oomd"] else kill.constraint
            self._grouped = True
        else:
            self._victim(kill, fact)

    def _place(self, kill: LoggedKill, fact: re.Match[str]) -> None:
        kill.path = fact["path"] or fact["old_path"]
        if not (fact["ended"] or fact["old_ended"] or _WHOLE_NAME.fullmatch(kill.path)):
            above, _, kill.cut = kill.path.rpartition("/")
            kill.path = above or "/"
        if fact["old_path"]:
            kill.limit, kill.constraint = fact["old_limit"], "cgroup"
        kill.task, kill.pid = fact["task"], int(fact["pid"] or 0) or None

    def _victim(self, kill: LoggedKill, fact: re.Match[str]) -> None:
        if pid := int(fact["victim"] or fact["event_pid"] or 0):
            # Before 5.1 the kernel could kill a child of the process that it chose.
            child = fact["victim"] and not fact["of"] and kill.held is None
            if kill.pid not in (None, pid) and self._grouped:
                self._sized = LoggedKill()
                return
            kill = self._open(kill.pid not in (None, pid) and not child)
            kill.task, kill.pid = fact["name"] or fact["event_name"], pid
            if fact["of"] == "Out" and not kill.scope:
                kill.limit = "/"
            elif fact["of"] and not kill.scope:
                kill.constraint = "cgroup"
            self._sized = kill if kill.held is None else LoggedKill()
        elif fact["rss"]:
            self._sized.held = (self._sized.held or 0) + (int(fact["rss"]) << 10)
        elif fact["adj"]:
            self._sized.oom_score_adj = int(fact["adj"])
