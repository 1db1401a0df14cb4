"""A user who has only the chart's viewer role, and runs the plugin through a real kubectl."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.testbed import CHART, REPOSITORY
from tests.testbed.agent import NAMESPACE
from tests.testbed.shell import wait_for
from tests.testbed.tools import tool


class User:
    def __init__(self, network, api, folder, name):
        self._network, self.quiet = network, False
        self.kubeconfig = folder / f"{name}.kubeconfig"
        identity = api.authority.issue(name, f"/CN={name}")
        self.kubeconfig.write_text(api.authority.kubeconfig("https://127.0.0.1", *identity))
        # A virtualenv that is older than these entry points lacks their scripts.
        programs = folder / f"{name}-bin"
        programs.mkdir()
        for script, function in (("kubectl", "run"), ("kubectl_complete", "complete")):
            program = programs / f"{script}-allocwatch"
            call = f"from allocwatch.cli import plugin\nplugin.{function}()"
            program.write_text(f"#!{sys.executable}\n{call}\n")
            program.chmod(0o755)
        (programs / "kubectl").symlink_to(tool("kubectl"))
        self.environment = {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "HOME": str(programs),
            "KUBECONFIG": str(self.kubeconfig),
            "PYTHONPATH": str(REPOSITORY / "src"),
        }

    def kubectl(self, *arguments, **environment):
        command = self._network.command("kubectl", *arguments)
        done = subprocess.run(
            command, env=self.environment | environment, input="", capture_output=True, text=True
        )
        if not self.quiet:
            print("$ kubectl", *arguments, f"\n{done.stderr[:2000]}{done.stdout[:4000]}")
        return done

    def ask(self, *arguments, accept=(0,), **environment):
        done = self.kubectl("allocwatch", *arguments, **environment)
        assert done.returncode in accept, done.stderr
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.ask(*arguments, "--output=json", **options))

    def refusal(self, *arguments, **environment):
        done = self.kubectl("allocwatch", *arguments, **environment)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr


@contextmanager
def viewer(network, api, folder):
    subjects = json.dumps([{"kind": "User", "name": "oncall"}])
    role = api.helm(
        *("template", "allocwatch", CHART, f"--namespace={NAMESPACE}"),
        *("--show-only=templates/viewer.yaml", f"--set-json=viewer.subjects={subjects}"),
    )
    api.kubectl("apply", "--filename=-", input=role)
    try:
        allowed = ("auth", "can-i", "get", "pods", "--as=oncall", f"--namespace={NAMESPACE}")
        wait_for("the role", lambda: api.kubectl(*allowed), every=0.2)
        yield User(network, api, folder, "oncall")
    finally:
        api.kubectl("delete", "--filename=-", input=role)
