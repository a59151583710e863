"""Fixtures that start real nodes on loopback, each with its own home directory."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BINARY = Path(os.environ["COUNTERSIGN_BIN"]).resolve()
API_KEY = "the-admin-api-key"
SECRET = "the-admin-hmac-secret"


@dataclass
class Node:
    """A running node. `api_key` and `secret` are the credential of its `admin`."""

    url: str
    home: Path
    process: subprocess.Popen
    api_key: str = API_KEY
    secret: str = SECRET


@pytest.fixture
def start_node(tmp_path_factory):
    """A function that starts a node, with optional extra config and variables. The nodes stop when the test ends."""
    with contextlib.ExitStack() as cleanup:

        def start(config="", **variables):
            home = tmp_path_factory.mktemp("node")
            (home / "config.toml").write_text(
                f'listen = "127.0.0.1:0"\ndata_dir = "data"\napi_key = "{API_KEY}"\n'
                f'hooks.subscription.hmac_secret = "{SECRET}"\n{config}'
            )
            serve = [BINARY, "serve", "--config", "config.toml"]
            env = {"HOME": home, **variables}
            process = subprocess.Popen(serve, cwd=home, env=env, stdout=subprocess.PIPE, text=True)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

            ready = process.stdout.readline()
            assert "is ready" in ready
            return Node(ready.split()[-1], home, process)

        yield start


@pytest.fixture
def node(start_node):
    return start_node()


@pytest.fixture
def anyio_backend():
    return "asyncio"
