"""Programs that Debian lacks: from PATH, else from conda-forge."""

import functools
import shutil
from pathlib import Path

from tests.testbed.cache import cached
from tests.testbed.prerequisites import missing
from tests.testbed.shell import run

KUBERNETES = ("kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd")
PACKAGES = {
    "actionlint": ("actionlint",),
    "weed": ("seaweedfs",),
    "syft": ("syft",),
    "helm": ("kubernetes-helm",),
    "prometheus": ("prometheus",),
    **dict.fromkeys(
        ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"), KUBERNETES
    ),
    **dict.fromkeys(("kubelet", "kubectl"), KUBERNETES),
}


@functools.cache
def tool(name):
    """The path of one of PACKAGES' programs."""
    if (found := shutil.which(name)) and _is_complete(Path(found)):
        return Path(found)
    if not shutil.which("micromamba"):
        missing(
            f"needs micromamba, or an upstream build of {name}, on PATH. "
            'Install one, then run: sudo env "PATH=$PATH" make cluster-test'
        )
    packages = PACKAGES[name]

    def install(folder):
        create = ("create", "--yes", "--override-channels", "--channel", "conda-forge")
        run("micromamba", *create, "--prefix", folder / "env", *packages)

    return cached("conda", packages, install) / "env/bin" / name


def _is_complete(program):
    """Debian builds Prometheus without Kubernetes service discovery."""
    return program.name != "prometheus" or b"kubeconfig_file" in program.read_bytes()
