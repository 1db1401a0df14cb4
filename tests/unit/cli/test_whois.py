import pytest

from tests.unit.kube.support import answer, refusal, run, uid

VICTIM = f"/kubepods/burstable/pod{uid(1)}/{'a' * 64}"
NEW = (
    f"[1.5] oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset={'b' * 64},mems_allowed=0,"
    f"oom_memcg=/kubepods,task_memcg={VICTIM},task=Web Content,pid=42,uid=0"
)
OLD = f"kernel: Task in {VICTIM} killed as a result of limit of /kubepods"
KILLED = "[1.6] Memory cgroup out of memory: Killed process 42 (java) total-vm:65744kB"
GROUP = f"[1.7] Tasks in {VICTIM} are going to be killed due to memory.oom.group set"


@pytest.mark.parametrize("line", [NEW, OLD])
@pytest.mark.parametrize("how", ["quoted", "unquoted", "piped"])
def test_an_oom_line_names_the_victim_and_the_limit(line, how):
    arguments = {"quoted": [line], "unquoted": line.split(), "piped": ["-"]}[how]
    stdin = f"Memory cgroup stats for /kubepods: cache:0KB\n{line}\n{KILLED}\n{GROUP}\n"
    (found,) = answer("whois", *arguments, stdin=stdin)
    assert (found["pod_uid"], found["container_id"]) == (uid(1), "a" * 64)
    assert found["oom"]["scope"] == "kubepods"
    assert "another pod may be the cause" in run("whois", *arguments, stdin=stdin).stdout


def test_each_kill_in_a_log_is_told():
    other = NEW.replace("oom_memcg=/kubepods", "global_oom").replace(
        VICTIM, "/system.slice/a.service"
    )
    found = answer("whois", "-", stdin=f"{NEW}\n{other}\n")
    assert [(each["unit"], each["oom"]["scope"]) for each in found] == [
        (None, "kubepods"),
        ("a.service", "node"),
    ]
    assert found[0]["oom"]["task"] == "Web Content"


SIZED = KILLED + ", anon-rss:2048kB, file-rss:9000kB, shmem-rss:1024kB, oom_score_adj:0"
REAPED = "oom_reaper: reaped process 42 (java), now anon-rss:0kB, file-rss:0kB, shmem-rss:1024kB"
HEAD = "a invoked oom-killer: order=0\nmemory: usage 4096kB, limit 4096kB, failcnt 9\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (KILLED, [(None, "cgroup", 42)]),
        ("Out of memory: Killed process 42 (a (b)) total-vm:1kB", [(None, "node", 42)]),
        ("Killed process 42 (java) total-vm:1kB", [(None, None, 42)]),
        ("System OOM encountered, victim process: java, pid: 42", [(None, None, 42)]),
        (f"{NEW[:190]}\n{NEW[190:]}", [(uid(1), "kubepods", 42)]),
        (f"{OLD[:-3]}\nods/burstable\n{KILLED}", [(uid(1), "qos", 42)]),
        (f"{OLD[:-3]}\n{KILLED}", [(uid(1), "cgroup", 42)]),
        ("a invoked oom-killer\n mem_cgroup_out_of_memory+0xbb/0xd0", [(None, "cgroup", None)]),
        (
            f'[talos] Sending SIGKILL to cgroup {{"cgroup": "/sys/fs/cgroup{VICTIM}"}}',
            [(uid(1), "userspace", None)],
        ),
        (f"Killed {VICTIM} due to memory pressure", [(uid(1), "userspace", None)]),
        (NEW[:-40], [(uid(1), "kubepods", None)]),
        (f"{NEW[:-105]}>\n{KILLED}", [(None, "kubepods", 42)]),
        (f"{NEW[:-105]}>\n{KILLED}\n{GROUP}", [(uid(1), "kubepods", 42)]),
        (f"{NEW[:80]}>\n{KILLED}\n{GROUP}\n{KILLED.replace('42', '43')}", [(uid(1), "cgroup", 42)]),
        (f"{NEW.partition('pods,')[0]}>\n{KILLED}", [(None, "cgroup", 42)]),
        (f"{HEAD}Memory cgroup stats for {VICTIM}:\n{KILLED}", [(uid(1), "container", 42)]),
        (f"{KILLED}\n{KILLED.replace('42', '43')}", [(None, "cgroup", 42), (None, "cgroup", 43)]),
        (f"{NEW}\n{GROUP}\n{HEAD}{KILLED}", [(uid(1), "kubepods", 42), (None, "cgroup", 42)]),
        (f"{OLD}\n{HEAD[30:]}{KILLED}\n" * 2, [(uid(1), "kubepods", 42)] * 2),
        (
            NEW.replace("MEMCG", "CPUSET").replace("oom_memcg=/kubepods", "global_oom"),
            [(uid(1), "numa", 42)],
        ),
    ],
    ids=range(20),
)
def test_a_log_that_is_partial_or_cut(text, expected):
    found = answer("whois", "-", stdin=text)
    assert [(x["pod_uid"], x["oom"]["scope"], x["oom"]["pid"]) for x in found] == expected
    assert {each["kind"] for each in found} <= {"pod", None}


def test_an_old_list_of_cgroups_without_its_head_does_not_tell_whose_limit():
    named, kill = answer("whois", "-", stdin=f"cgroup stats for {VICTIM}: cache:0KB\n{KILLED}")
    assert (named["pod_uid"], kill["pod_uid"], kill["oom"]["scope"]) == (uid(1), None, "cgroup")


def test_what_the_victim_held_and_its_limit():
    (found,) = answer("whois", "-", stdin=f"{HEAD}{NEW}\n{SIZED}\n{GROUP}\n{SIZED}\n{REAPED}")
    assert (found["oom"]["held"], found["oom"]["limit_bytes"]) == (3 * 2**20, 4 * 2**20)


@pytest.mark.parametrize(
    ("text", "words"),
    [("a invoked oom-killer", "neither a victim nor"), ("no such thing", "neither a cgroup")],
)
def test_a_line_that_names_nothing_is_not_taken_for_a_daemon(text, words):
    assert words in refusal("whois", text)
