"""`make dist`, published to a registry, and installed from there over the last release's chart.

It leaves the agent with the chart's defaults, running the image from the registry.
"""

import json
import os
import re
import zipfile

import pytest
import yaml

from allocwatch import __version__
from tests.testbed import REPOSITORY
from tests.testbed.agent import NAMESPACE
from tests.testbed.images import AGENT
from tests.testbed.release import IMAGE, make_dist, published
from tests.testbed.shell import run, wait_for
from tests.testbed.tools import tool

#: git archive --format=tgz --prefix=allocwatch/ e187bd9:deploy/chart
RELEASED_CHART = REPOSITORY / "tests/fixtures/releases/e187bd9/chart.tgz"
STEM = f"allocwatch-{__version__}"
RELEASE = ("allocwatch", f"--namespace={NAMESPACE}")
MAX_IMAGE_MIB = 375

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    make_dist(folder)
    return folder


@pytest.fixture(scope="module")
def sbom(dist):
    return json.loads((dist / f"{STEM}-amd64.spdx.json").read_text())


def test_the_wheel_has_the_bpf_sources_and_the_chart_names_the_image(dist):
    with zipfile.ZipFile(dist / f"{STEM}-py3-none-any.whl") as wheel:
        assert "allocwatch/bpf/switches.c" in wheel.namelist()
    rendered = run(tool("helm"), "template", dist / f"{STEM}.tgz")
    assert f'image: "{IMAGE}:{__version__}"' in rendered


def test_the_sbom_lists_bcc_and_exactly_the_locked_python_packages(sbom):
    urls = [
        reference["referenceLocator"]
        for package in sbom["packages"]
        for reference in package.get("externalRefs", ())
    ]

    def listed(kind):
        return dict(re.findall(rf"pkg:{kind}/([^@]+)@([^?\s]+)", "\n".join(urls)))

    lock = (REPOSITORY / "requirements/runtime.txt").read_text()
    locked = dict(re.findall(r"(?m)^([\w-]+)==(\S+)(?!.*== 'emscripten') ", lock))
    python = listed("pypi")
    assert python.pop("bcc"), "Debian's"
    assert python == locked | {"allocwatch": __version__}
    debian = listed("deb/debian")
    assert {"python3-bpfcc", "libbpf1", "libc6"} <= debian.keys()
    assert not {"apt", "login", "perl-base", "python3-pip-whl"} & debian.keys()


def test_the_image_is_small(dist, tmp_path):
    run("tar", "-xf", dist / f"{STEM}-amd64.oci.tar", "-C", tmp_path)
    layers = [each for each in tmp_path.glob("blobs/*/*") if each.read_bytes()[:2] == b"\x1f\x8b"]
    # A gzip file ends with the size of what it holds.
    mebibytes = sum(int.from_bytes(each.read_bytes()[-4:], "little") for each in layers) / 2**20
    print(f"{mebibytes:.1f} MiB unpacked")
    assert 100 < mebibytes < MAX_IMAGE_MIB


def uninstall(api):
    """As docs/install.md does it, but the namespace stays."""
    api.helm("uninstall", *RELEASE)
    kinds = "daemonsets,pods,serviceaccounts,resourcequotas,clusterroles,clusterrolebindings"
    ours = (kinds, "--all-namespaces", "--selector=app.kubernetes.io/name=allocwatch")
    wait_for("the chart's objects to go", lambda: not api.get(*ours)["items"], every=1)


def install_the_released_chart(api):
    repository, tag = AGENT.split(":")
    values = f"--set=image.repository={repository},image.tag={tag},interval=4"
    api.helm("install", *RELEASE, RELEASED_CHART, values)


def upgrade(network, api, release):
    repository, digest = release.image.split("@")
    network.run(
        *(tool("helm"), f"--kubeconfig={api.kubeconfig}", "upgrade", *RELEASE),
        *(f"oci://{release.chart}", "--reset-then-reuse-values"),
        f"--set=image.repository={repository},image.digest={digest}",
        env=os.environ | release.trust,
    )


def test_it_installs_by_digest_over_the_released_chart(cluster, dist, tmp_path):
    api, agent, network = cluster.api, cluster.agent, cluster.vm.network
    programs = "bpftool --json prog show name sched_switch || echo []"
    agent.wait_ready()
    assert json.loads(cluster.vm.run(programs))
    uninstall(api)
    wait_for("the programs to be unloaded", lambda: not json.loads(cluster.vm.run(programs)), 30)
    assert cluster.vm.run("ls /var/lib/allocwatch"), "the history stays"

    install_the_released_chart(api)
    # containerd reads the authorities when it first pulls.
    cluster.vm.write("/etc/ssl/certs/ca-certificates.crt", api.authority.certificate.read_text())
    with published(dist, network, api.authority, tmp_path) as release:
        wait_for("the released chart's pod", lambda: agent.pod()["status"]["phase"] == "Running")
        upgrade(network, api, release)
        pod = agent.wait_ready()

    pulls = [line for line in (tmp_path / "registry.log").open() if '"containerd/' in line]
    assert [line for line in pulls if f"/manifests/{release.image.split('@')[1]} " in line]
    (container,) = pod["spec"]["containers"]
    assert container["image"] == release.image
    assert "--interval=4" in container["args"], "the user's value is kept"
    defaults = yaml.safe_load((REPOSITORY / "deploy/chart/values.yaml").read_text())
    assert container["resources"] == defaults["resources"]
    assert agent.report()["source"] == "bpf"
