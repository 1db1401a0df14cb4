import json
import shlex

import pytest

from allocwatch.model.felt import Change
from allocwatch.views.changes import command, todo
from tests.unit.samples import MI, daemon, pod, replica
from tests.unit.store.support import NASTY, is_plain


def change(field, workload="Deployment/api", **fields):
    who = replica("shop/api-x", workload).who if workload else pod("shop/api").who
    return Change(**{"target": who, "field": field, "value": 48 * MI} | fields)


def test_a_request_and_its_limit_are_one_sentence_and_one_command():
    both = [change(f"{kind}.memory", container="logship") for kind in ("requests", "limits")]
    assert todo(both) == [
        "Do: give container logship of Deployment shop/api a memory request and limit of 48Mi, "
        "unless its growth is intended.",
        "  kubectl -n shop set resources deployment/api -c logship --requests=memory=48Mi "
        "--limits=memory=48Mi",
    ]


def test_a_cron_jobs_volume_is_in_its_jobs_template():
    *_, patch = shlex.split(command(change("sizeLimit", "CronJob/night", volume="tmp")))
    template = json.loads(patch)["spec"]["jobTemplate"]["spec"]["template"]
    assert template["spec"]["volumes"] == [{"name": "tmp", "emptyDir": {"sizeLimit": "48Mi"}}]


@pytest.mark.parametrize("workload", [None, "Job/once"])
def test_a_pod_with_no_template_to_change_gets_words_alone(workload):
    assert len(todo([change("limits.memory", workload, container="main")])) == 1


def test_a_floor_and_a_figure_that_does_not_fit_say_so():
    told, _ = todo([change("limits.memory", container="main", floor=True, fits=False)])
    assert ("at least 48Mi" in told, "does not fit on this node" in told) == (True, True)


def test_a_units_name_stays_one_word_or_is_not_printed():
    name = r"a\x2db; $(reboot).service"
    words = shlex.split(command(change("MemoryMax", target=daemon(name).who)))
    assert words == ["systemctl", "set-property", name, "MemoryMax=48M"]
    (told,) = todo([change("MemoryMax", target=daemon(f"{NASTY}.service").who)])
    assert is_plain(told)
