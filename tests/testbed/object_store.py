"""A real S3 server on loopback, with one bucket, a writer and a reader."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from obstore.store import S3Store

from tests.testbed.tools import tool

BUCKET = "history"
#: Each one's key and secret are its name in capitals, and that with -SECRET.
RIGHTS = {"writer": ["Write"], "reader": ["Read", "List"]}


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class ObjectStore:
    def __init__(self, folder):
        self._folder = folder
        names = [f"{p}.port{g}" for p in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self.port = self._ports["s3.port"]
        identities = [
            {
                "name": name,
                "credentials": [{"accessKey": name.upper(), "secretKey": f"{name.upper()}-SECRET"}],
                "actions": rights,
            }
            for name, rights in RIGHTS.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))

    def environment(self, who, port=None):
        """Static credentials, so that no client looks for a cloud's metadata service."""
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return {
            "AWS_ACCESS_KEY_ID": who.upper(),
            "AWS_SECRET_ACCESS_KEY": f"{who.upper()}-SECRET",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT": endpoint,
            "AWS_METADATA_ENDPOINT": endpoint,
            "NO_PROXY": "127.0.0.1",
        }

    def start(self):
        folder = self._folder
        command = [tool("weed"), f"-logdir={folder}", "server", "-s3", f"-dir={folder}"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-volume.max=20"]
        command += ["-master.volumeSizeLimitMB=64", "-master.electionTimeout=1s"]
        command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("s3", "filer")]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        with (folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    break
            assert self._process.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        master = f"-master=127.0.0.1:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        create = f"s3.bucket.create -name {BUCKET}".encode()
        subprocess.run(
            [tool("weed"), "shell", master], input=create, capture_output=True, timeout=60
        )

        # A new server keeps its second write waiting for 15 s.
        endpoint = f"http://127.0.0.1:{self.port}"
        keys = {"access_key_id": "WRITER", "secret_access_key": "WRITER-SECRET"}
        options = {"allow_http": True, "timeout": "120s", "read_timeout": "120s"}
        client = S3Store(BUCKET, endpoint=endpoint, client_options=options, **keys)
        for _ in range(2):
            client.put("ready", bytes(2**16))

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        """It takes connections, and answers none."""
        os.kill(self._process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self._process.pid, signal.SIGCONT)


@contextmanager
def object_store(folder):
    store = ObjectStore(folder)
    try:
        store.start()
        yield store
    finally:
        store.stop()
