"""Every key, through Textual's pilot."""

import pytest
from msgspec import structs

from allocwatch.model.budgets.node import Finding
from allocwatch.model.errors import UserError
from allocwatch.model.samples.incident import Incident, Process
from allocwatch.model.samples.processes import Breakdown, Group
from allocwatch.model.samples.sample import Outage
from allocwatch.views.screen.styles import clock
from tests.unit.samples import GI, MI, START, daemon, node, pod, samples
from tests.unit.views.screen.driver import piloted, watching

CALM = [pod("shop/batch", 0.5), daemon("kubelet.service", 0.05)]


def busy(leak=100 * MI):
    """Each sort has another consumer on top."""
    return [
        pod("shop/batch", 1.77, GI),
        pod("shop/db", 2.9, 3 * GI, request=(2.9, 4 * GI)),
        pod("shop/leak", 0.1, leak),
        daemon("kubelet.service", 0.05, behind={"pod/uid-batch": 0.18}),
        daemon("auditd.service", 0.01),
    ]


def at(number):
    return clock(START + number)


@piloted
async def test_it_opens_with_the_verdict_and_keys_change_resource_and_sort():
    async with watching(samples(busy(), busy(), busy(300 * MI))) as user:
        assert " ".join(" ".join(user.lines[:2]).split()) == (
            "HARM kubelet.service runs 4.6 times slower: "
            "it waits 180 ms/s for a CPU behind shop/batch. "
            "Pods are 1.27 cores over Allocatable: shop/batch."
        )
        assert "kubepods    4.77    3.50    1.27  harm" in user.text
        assert "= both      0.06    0.50       -  ok" in user.text
        assert "> shop/batch (culprit)" in user.text
        assert "kubelet.service (starved)" in user.text
        assert "+200Mi" in user.text
        firsts = []
        for _ in range(7):
            await user.press("s")
            firsts.append(user.rows[0].removeprefix("shop/"))
        assert firsts[:5] == ["db", "batch", "leak", "kubelet.service", "auditd.service"]
        assert firsts[5:] == ["kubelet.service", "batch"], "by slowdown, and by overrun again"
        assert "4.6x" in user.text
        await user.press("r")
        assert " CPU (over) [memory] storage " in user.text
        assert "kubepods  4.29Gi  5.90Gi       -  ok" in user.text
        await user.press("r")
        assert "[storage]" in user.text
        assert "kubepods       ?       ?       ?  unknown   not measured" in user.text


@piloted
async def test_the_filter_takes_letters_that_are_keys_elsewhere():
    async with watching(samples(busy())) as user:
        await user.press("slash", "s", "h")
        assert user.rows == ["shop/batch", "shop/db", "shop/leak"]
        await user.press("q")
        assert "Nothing matches" in user.text
        await user.press("backspace", "enter", "j")
        assert (user.cursor, "filter: sh" in user.text) == ("shop/db", True)
        await user.press("escape")
        assert len(user.rows) == 5


@piloted
async def test_the_cursor_moves_through_1100_pods_and_follows_its_pod():
    def crowd(sign):
        return [pod(f"ns/p{n:04}", 0.002 + sign * n / 1e6) for n in range(1100)]

    first, second, third = samples(crowd(-1), crowd(1))
    async with watching([first, second]) as user:
        page, seen = len(user.rows), []
        for key in ("end", "up", "k", "pageup", "home", "pagedown", "down"):
            await user.press(key)
            seen.append(int(user.cursor[-4:]))
        assert seen == [1099, 1098, 1097, 1097 - page, 0, page, page + 1]
        user.send(third)
        await user.sees(f"{1100 - page - 1}/1100")
        assert int(user.cursor[-4:]) == page + 1


@piloted
async def test_tabs_and_help():
    victim = Process(pid=7, comm="java", **pod("shop/db").who.identity())
    kill = Incident(kind="oom", time=START + 1, scope="kubepods", victims=(victim,))
    finding = Finding(
        id="no-reservation", severity="warning", message="None is set.", fix="Set one."
    )
    feed = samples(CALM, CALM, CALM, source="cgroupfs")
    feed[1] = structs.replace(feed[1], incidents=(kill,), missing={"bpf": "No bursts."})
    async with watching(feed[:2]) as user:
        assert "OOM at the kubepods limit: killed java (pid 7) in shop/db" in user.text
        assert "note: No bursts." in user.text
        await user.press("4")
        assert "Missing  No bursts." in user.text
        await user.press("3")
        assert "No audit has run" in user.text
        user.send(structs.replace(feed[2], findings=()))
        await user.sees("No findings")
        user.send(structs.replace(feed[3], findings=(finding,)))
        await user.sees("WARNING no-reservation\n  No CPU or memory is reserved")
        await user.sees("  Fix: Set kubeReserved")
        for key, shown in [
            ("2", "No suspect can be named"),
            ("tab", "[3 Audit (1)]"),
            ("shift+tab", "[2 Incidents (1)]"),
            ("question_mark", "next resource"),
            ("end", "nobody can be blamed"),
            ("h", "[2 Incidents (1)]"),
            ("f1", "next resource"),
            ("1", "source cgroupfs"),
        ]:
            await user.press(key)
            assert shown in user.text, key
        assert user.rows == ["shop/batch", "kubelet.service"]


@piloted
async def test_an_outage_heads_the_screen_and_the_harms_are_told_with_what_to_do():
    down = Outage(role="runtime", name="containerd.service", state="down", since=START - 57)
    async with watching(samples(*[busy()] * 3, outages=(down,))) as user:
        assert user.lines[0].startswith(" DOWN   The runtime (containerd.service) has been down")
        await user.press("2")
        assert "[2 Incidents (2)]" in user.text
        assert "Do: give shop/batch a CPU limit of" in user.text


@piloted
async def test_enter_reads_processes_only_while_the_consumer_is_open():
    asked = []

    def watch(who, stop):
        asked.append((who.name, stop))
        group = Group(
            name="make", container="main", pids=(4, 5), threads=2, memory=MI, cpu=1.5,
            cpu_delay=0.25, disk_delay=None, reclaim_delay=None,
        )  # fmt: skip
        yield Breakdown(time=START, interval=1, consumer=who, cpu=None, processes=(group,))

    *before, after = samples(*[busy()] * 3)
    batch = structs.replace(after.consumers["pod/uid-batch"], containers_us={"main": 1_770_000})
    after = structs.replace(after, consumers=after.consumers | {"pod/uid-batch": batch})
    async with watching([*before, after], watch=watch) as user:
        assert asked == []
        await user.press("enter")
        await user.sees("1.50      1Mi   250     ?        ?  make x2 in main")
        assert "1.77        ?  main" in user.text
        assert (
            "UID uid-batch\nkubelet.service runs 4.6 times slower: "
            "it waits 180 ms/s for a CPU behind" in user.text
        )
        assert "It delays\n    180 ms/s  kubelet.service (starved)" in user.text
        await user.press("escape")
        assert [(name, stop.is_set()) for name, stop in asked] == [("batch", True)]


@piloted
async def test_a_recording_is_stepped_skipped_and_played_to_its_end():
    async with watching(samples(*[CALM] * 12, *[busy()] * 3, CALM, CALM), recorded=True) as user:
        await user.press("right", "right", "left")
        assert at(2) in user.text
        assert "REPLAY PAUSED" in user.text
        await user.press("n")
        await user.sees(" OVER   Pods")
        assert at(13) in user.text
        await user.press("n")
        await user.sees("HARM")
        assert at(15) in user.text
        await user.press("end", "up", "enter")
        assert "180 ms/s  shop/batch (culprit)" in user.text
        assert "Processes are read on the node itself" in user.text
        await user.press("plus", "equals_sign", "plus", "minus")
        assert user.app.playhead.speed == 5
        await user.press("p")
        await user.sees("END OF RECORDING")
        assert at(17) in user.text


@piloted
async def test_a_pause_does_not_stop_sampling_and_a_dead_feed_is_not_called_ok():
    feed = samples(*[CALM] * 40)
    async with watching(feed[:2]) as user:
        assert user.lines[0].split()[0] == "OK"
        await user.press("space")
        for sample in feed[2:]:
            user.send(sample)
        await user.sees("PAUSED, 39 newer")
        assert at(1) in user.text
        await user.press("space")
        assert at(40) in user.text
        user.send(UserError("The agent went away."))
        await user.sees("ERROR  The agent went away.")
        assert user.lines[0].split()[0] == "STALE"
        assert "FEED ENDED" in user.text


@pytest.mark.parametrize("way", ["q", "ctrl+c", "stop", "failure"])
@piloted
async def test_it_closes(way):
    async with watching([]) as user:
        assert not user.app._exit
        if way == "stop":
            user.stop.set()
        elif way == "failure":
            user.send(UserError("Not a recording."))
        else:
            await user.press(way)
        await user.until(lambda: user.app._exit)


@pytest.mark.parametrize("no_color", [False, True])
@piloted
async def test_no_color(no_color, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")
    async with watching(samples(busy(), demo=True)) as user:
        styles = [segment.style for strip in user.strips for segment in strip if segment.style]
        colours = [c for s in styles for c in (s.color, s.bgcolor) if c and not c.is_default]
        assert bool(colours) != no_color
        assert " DEMO " in user.text


@piloted
async def test_a_hostile_name_stays_plain_text():
    name, shown = "\x1b[2J[bold]'\"\n[/]", "\\x1b[2J[bold]'\"\\n[/]"
    hog = daemon(name, 3.0)
    victim = Process(pid=1, comm=name, **hog.who.identity())
    feed = samples(
        [hog, daemon("kubelet.service", behind={hog.who.key: 0.5})],
        info=node(name=name),
        incidents=(Incident(kind="oom", time=START, victims=(victim,)),),
        findings=(Finding(id=name, severity="info", message=name, fix=name),),
        problems={"api": name},
    )
    async with watching(feed, size=(160, 50)) as user:
        for key in ("1", "enter", "2", "3", "4"):
            await user.press(key)
            assert shown in user.text.partition("1 Consumers")[2].rpartition("LIVE")[0]
            assert all(line.isprintable() for line in user.lines)
