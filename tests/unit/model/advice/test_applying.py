"""Advice is applied as it is printed to a simulated node, which is then asked again."""

import random
import re
from dataclasses import dataclass, field

import pytest
import yaml
from msgspec.structs import replace

from allocwatch.model.advice.recommendation import recommend
from allocwatch.model.audit import audit
from allocwatch.model.audit.facts import Cgroup, Facts, Layout, Running
from allocwatch.model.budgets.allocatable import Capacity, Kubelet, describe
from allocwatch.model.budgets.kubelet import DEFAULT_EVICTION, merge_patch, settings_from
from allocwatch.model.budgets.node import Resources
from allocwatch.model.budgets.quantity import figure
from allocwatch.model.measuring.use import Use
from allocwatch.model.samples.cgroup_role import classify
from allocwatch.views.recommend import forms, text
from tests.unit.model.advice.test_recommendation import demand
from tests.unit.samples import GI, MI, daemon, report_of

MISMATCH = "cpu-weight-mismatch"
PODS, SYSTEM = "/kubepods.slice", "/system.slice"
SEEDS = range(400)


@dataclass
class Node:
    """It does the kubelet's and systemd's arithmetic itself, so as not to share the advice's."""

    cores: int
    config: dict
    v2: bool = True
    #: The slice of the kubelet and the runtime.
    home: str = SYSTEM
    weights: dict = field(default_factory=dict)

    def __post_init__(self):
        self.config = {"cgroupDriver": "systemd", "evictionHard": DEFAULT_EVICTION} | self.config
        self.weights = dict.fromkeys((SYSTEM, self.home), 100 if self.v2 else 1024) | self.weights
        self.restart()

    def cpu(self, which):
        return figure("cpu", self.config.get(f"{which}Reserved", {}).get("cpu", 0), which)

    @property
    def reserved(self):
        return self.cpu("kube") + self.cpu("system")

    def restart(self):
        def write(path, cores):
            shares = max(2, round(cores * 1000) * 1024 // 1000)
            self.weights[path] = 1 + (shares - 2) * 9999 // 262142 if self.v2 else shares

        assert self.reserved <= self.cores
        write(PODS, self.cores - self.reserved)
        for kind in ("", "-compressible"):
            for which in ("system", "kube"):
                enforced = f"{which}-reserved{kind}" in self.config.get(
                    "enforceNodeAllocatable", ()
                )
                if enforced and "cpu" in self.config.get(f"{which}Reserved", {}):
                    write(self.config[f"{which}ReservedCgroup"], self.cpu(which))

    @property
    def daemons_get(self):
        return self.cores * (1 - self.weights[PODS] / sum(self.weights.values()))

    def facts(self):
        settings = settings_from(self.config)
        capacity = Capacity("test", Resources(self.cores, 64 * GI))
        cgroups = {p: Cgroup(place=classify(p), weight=w) for p, w in self.weights.items()}
        return Facts(
            node=describe(machine=capacity, kubelet=Kubelet("test", settings)),
            settings=settings,
            layout=Layout(v2=self.v2, kubepods=PODS, cgroups=cgroups),
            daemons=(
                Running("kubelet", "kubelet", f"{self.home}/kubelet.service"),
                Running("runtime", "containerd", f"{self.home}/containerd.service"),
            ),
        )

    def warnings(self):
        return {f.id: f for f in audit(self.facts()).findings if f.severity != "info"}

    def advice(self, kubelet, others):
        facts = self.facts()
        load = [daemon("kubelet.service", kubelet, 300 * MI), daemon("b", others, 200 * MI)]
        seen = demand(load, load, info=facts.node, findings=audit(facts).findings)
        return recommend([seen], min_duration=0)[0]

    def run_commands(self, told):
        name = "CPUWeight" if self.v2 else "CPUShares"
        for unit, weight in re.findall(rf"systemctl set-property (\S+) {name}=(\d+)", told):
            assert f"/{unit}" in self.weights
            self.weights[f"/{unit}"] = int(weight)

    def follow_fix(self, fix):
        for setting, value in re.findall(r"(\w+Reserved)\.cpu to (\w+)", fix):
            self.config = merge_patch(self.config, {setting: {"cpu": value}})
        for values in re.findall(r"enforceNodeAllocatable to (\[.*?])", fix):
            self.config["enforceNodeAllocatable"] = yaml.safe_load(values)
        if "estart the kubelet" in fix:
            self.restart()
        self.run_commands(fix)

    def follow_advice(self, advice):
        self.config = merge_patch(self.config, yaml.safe_load(forms.kubelet(advice)))
        self.restart()
        self.run_commands(text.render(advice))


def random_node(rng):
    cores, home = rng.choice((2, 4, 8, 16, 64)), rng.choice((SYSTEM, "/runtime.slice"))
    config = {"enforceNodeAllocatable": ["pods"]}
    for which, cgroup in (("kube", home), ("system", SYSTEM)):
        if rng.random() < 0.8:
            millicores = rng.randrange(60, 200 * cores)
            config[f"{which}Reserved"] = {"cpu": f"{millicores}m", "memory": "1Gi"}
            if kind := rng.choice((None, None, "reserved", "reserved-compressible")):
                config[f"{which}ReservedCgroup"] = cgroup
                config["enforceNodeAllocatable"].append(f"{which}-{kind}")
    node = Node(cores, config, rng.random() < 0.7, home)
    if rng.random() < 0.2:
        node.weights[rng.choice(sorted(node.weights))] = rng.choice((2, 50, 5000))
    return node


def test_the_audits_fix_holds_or_is_not_given():
    fixed = 0
    for seed in SEEDS:
        node = random_node(random.Random(seed))
        before = node.warnings()
        if MISMATCH not in before:
            continue
        promised = before[MISMATCH].figures.get("daemons_cores_after")
        if promised is None:
            assert not node.reserved or len(before) > 1, f"seed {seed} has no way out"
            assert "set-property" not in before[MISMATCH].fix
            continue
        node.follow_fix(before[MISMATCH].fix)
        assert node.daemons_get == pytest.approx(promised, abs=0.001), seed
        assert node.daemons_get >= 0.9 * node.reserved, seed
        node.restart()
        assert node.warnings().keys() <= before.keys() - {MISMATCH}, seed
        fixed += 1
    assert fixed > len(SEEDS) / 3


def test_a_recommendation_once_applied_asks_for_nothing_more_and_raises_no_warning():
    commanded = 0
    for seed in SEEDS:
        node = random_node(rng := random.Random(seed))
        node.restart()
        load = [rng.uniform(0.02, 0.15) * node.cores for _ in range(2)]
        before, advice = node.warnings(), node.advice(*load)
        if not advice.confident:
            assert (advice.refusal, bool(before)) == ("unsafe", True), seed
            continue
        node.follow_advice(advice)
        if advice.check.daemons_cores is None:
            # With nothing reserved, the audit of a large node has no weights in its figures.
            assert "run `allocwatch audit`" in text.render(advice)
            node.follow_fix(getattr(node.warnings().get(MISMATCH), "fix", ""))
        else:
            assert node.daemons_get == pytest.approx(advice.check.daemons_cores, abs=0.001), seed
        after, again = node.warnings(), node.advice(*load)
        assert after.keys() <= before.keys(), seed
        assert (MISMATCH in after) == advice.check.mismatch, seed
        assert (again.settings, again.check.commands) == (advice.settings, ()), seed
        commanded += bool(advice.check.commands)
    assert commanded > len(SEEDS) / 4


HALVES = {f"{which}Reserved": {"cpu": "500m"} for which in ("kube", "system")}
COMPRESSIBLE = {
    "systemReservedCgroup": SYSTEM,
    "enforceNodeAllocatable": ["pods", "system-reserved-compressible"],
}


@pytest.mark.parametrize(
    ("config", "home", "now"),
    [(HALVES, SYSTEM, 1.44), (HALVES | COMPRESSIBLE, SYSTEM, 0.68), (HALVES, "/kube.slice", 1.67)],
)
def test_daemons_get_their_one_core(config, home, now):
    node = Node(2, config, home=home)
    assert node.daemons_get == pytest.approx(now, abs=0.01)
    node.follow_fix(node.warnings()[MISMATCH].fix)
    assert (node.daemons_get, node.warnings()) == (pytest.approx(1, rel=0.02), {})


def test_with_nothing_reserved_the_audit_points_to_recommend_which_mends_it():
    node = Node(2, {})
    assert "allocwatch recommend" in node.warnings()[MISMATCH].fix
    node.follow_advice(node.advice(0.3, 0.1))
    assert (node.daemons_get, node.warnings()) == (pytest.approx(0.5, rel=0.1), {})


def test_recommend_does_not_split_the_cpu_of_one_enforced_slice():
    node = Node(2, {"kubeReserved": {"cpu": "100m"}} | COMPRESSIBLE)
    settings = node.advice(0.3, 0.1).settings
    assert (settings["kubeReserved"]["cpu"], settings["systemReserved"]["cpu"]) == ("0", "500m")
    load = [daemon("kubelet.service", 0.3), daemon("b", 0.1)]
    (without_weights,) = recommend([demand(load, info=node.facts().node)], min_duration=0)
    assert without_weights.recommended.system_reserved.cpu == 0.5


def test_figures_that_would_starve_the_daemons_are_not_given():
    small = {"kubeReserved": {"cpu": "500m"}, "systemReserved": {"cpu": "100m"}}
    both = {
        "kubeReservedCgroup": SYSTEM,
        "enforceNodeAllocatable": [
            "pods",
            "system-reserved-compressible",
            "kube-reserved-compressible",
        ],
    }
    advice = Node(2, small | COMPRESSIBLE | both).advice(0.05, 0.6)
    assert (advice.refusal, advice.settings) == ("unsafe", {})
    assert MISMATCH in text.refusal(advice)


def test_advice_never_brings_a_hard_memory_limit_that_was_not_there():
    enforced = COMPRESSIBLE | {"enforceNodeAllocatable": ["pods", "system-reserved"]}
    advice = Node(2, HALVES | enforced).advice(0.3, 0.1)
    assert (advice.refusal, advice.settings) == ("unsafe", {})
    assert "with system-reserved-compressible" in text.refusal(advice)


def test_with_strict_cpu_reservation_no_weight_matters():
    config = {"reservedSystemCPUs": "0-3", "systemReserved": {"cpu": "4"}}
    options = {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
    assert MISMATCH in Node(8, config | options).warnings(), "the option needs the static policy"
    strict = Node(8, config | options | {"cpuManagerPolicy": "static"})
    assert {MISMATCH, "cpu-not-capped"} <= set(audit(strict.facts()).passed)
    assert "weight" not in text.render(strict.advice(0.1, 0.1)).lower()


def test_busy_daemons_are_not_weighed_down_to_a_reservation_that_is_too_small():
    facts = Node(2, {"kubeReserved": {"cpu": "70m"}}).facts()
    busy = replace(facts, use=Use(report_of(daemon("kubelet.service", 0.4), info=facts.node), 5))
    fixes = [
        next(f.fix for f in audit(each).findings if f.id == MISMATCH) for each in (facts, busy)
    ]
    assert ["set-property" in each for each in fixes] == [True, False]


@pytest.mark.parametrize("fields", [{"provider": "gke"}, {"distribution": "bottlerocket"}])
def test_a_managed_platform_gets_no_weight_to_set(fields):
    facts = Node(2, HALVES).facts()
    found = audit(replace(facts, node=replace(facts.node, **fields))).findings
    assert "takes no setting" in next(each.fix for each in found if each.id == MISMATCH)


def test_reserved_system_cpus_keep_their_weight():
    advice = Node(8, {"systemReserved": {"cpu": "2"}, "reservedSystemCPUs": "0-1"}).advice(0.1, 0.1)
    assert (advice.allocatable["cpu"].change, advice.check.commands) == (0, ())


@pytest.mark.parametrize("config", [{}, {"kubeReserved": {"cpu": "100m"}}])
def test_no_change_is_worked_out_while_the_node_still_reports_the_last_kubelets_budgets(config):
    old, new = Node(2, HALVES), Node(2, config)
    facts = replace(old.facts(), settings=new.facts().settings)
    (found,) = [each for each in audit(facts).findings if each.id == MISMATCH]
    assert "daemons_cores_after" not in found.figures
