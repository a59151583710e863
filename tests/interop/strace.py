"""Runs a node under strace, to watch its system calls or to make them fail."""

import contextlib
import subprocess
import time

from conftest import API_KEY, BINARY, SECRET, Node
from helpers import TIMEOUT


def wait_for(condition, find):
    """Polls `find` until it returns a true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (found := find()):
        assert time.monotonic() < deadline, f"timed out waiting until {condition}"
        time.sleep(0.02)
    return found


def under_strace(calls, *options):
    """A command prefix that writes `calls` to the file `trace`. The node stays the caller's own child."""
    follow = ["--daemonize", "--follow-forks", "--decode-fds=path"]
    return ["strace", *follow, "--output=trace", f"--trace={calls}", *options]


class Run:
    """One start of the node in `home`, which need not succeed."""

    def __init__(self, home, process):
        self.home = home
        self.process = process

    def output(self):
        return (self.home / "output").read_text()

    def is_ready(self):
        return "is ready" in self.output()

    def has_exited(self):
        return self.process.poll() is not None

    def wait_until_ready(self):
        wait_for("the node is ready", lambda: self.is_ready() or self.has_exited())
        (ready,) = [line for line in self.output().splitlines() if "is ready" in line] or [None]
        assert ready, self.output()
        return Node(ready.split()[-1], self.home, self.process)


@contextlib.contextmanager
def run_node(home, prefix=(), config=""):
    """Starts a node through the command `prefix`, and kills it with SIGKILL afterwards."""
    (home / "config.toml").write_text(
        f'listen = "127.0.0.1:0"\ndata_dir = "data"\napi_key = "{API_KEY}"\n'
        f'hooks.subscription.hmac_secret = "{SECRET}"\n{config}'
    )
    command = [*prefix, BINARY, "serve", "--config", "config.toml"]
    env = {"HOME": home, "PATH": "/usr/local/bin:/usr/bin:/bin"}
    with (
        (home / "output").open("w") as output,
        subprocess.Popen(command, cwd=home, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            yield Run(home, process)
        finally:
            process.kill()
