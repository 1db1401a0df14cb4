"""Recordings and agents made of built samples, and the command line that reads them."""

import threading
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from allocwatch.agent.history import History
from allocwatch.agent.routes import routes
from allocwatch.agent.server import Server
from allocwatch.agent.state import State
from allocwatch.cli.main import main
from allocwatch.store.format import Packer, header, line
from allocwatch.store.reader import Reader

DEMO_V1 = Path(__file__).parents[2] / "fixtures/recordings/demo-v1.jsonl.zst"
#: As the collector hands on a name with escape codes, markup, quotes and the byte 0xff.
NASTY = "\x1b[2J\x9b<script>alert(1)</script>\"'&\n\u202e\\xff"


def packed(samples):
    packer = Packer(lasting=True)
    return header() + b"".join(packer.pack(line(s)) for s in samples) + packer.finish()


def unpacked(data):
    return list(Reader([data], "it"))


def saved(folder, samples, name="node.jsonl.zst"):
    (folder / name).write_bytes(packed(samples))
    return folder / name


def run(*arguments, code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert code in (None, result.exit_code), result.output
    return result


def refusal(*arguments):
    result = run(*arguments, code=2)
    assert not result.stdout
    return result.stderr


def is_plain(text):
    return text.replace("\n", "").isprintable()


@contextmanager
def serving(answers):
    """Gives HOST:PORT."""
    with Server("127.0.0.1:0", answers) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def holding(samples, **options):
    history = History(**options)
    for sample in samples:
        history.add(sample)
    return history


def agent(history):
    return serving(routes(State(5, "default"), history))
