"""A developer's account after the README's first steps: a node is running, and its owner has logged in.

Every program runs in one network namespace that has only loopback, with a new home folder.
"""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import threading
from subprocess import DEVNULL, PIPE

from conftest import BINARY
from helpers import TIMEOUT
from loopback_namespace import loopback_namespace


class Laptop(contextlib.ExitStack):
    """Leaving the `with` block stops every program that was started."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.home = folder / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        (folder / "tmp").mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(folder / "tmp")}
        self.namespace = self.enter_context(loopback_namespace())
        self.events = queue.Queue()

    def start(self, *command, env=None, **options):
        """Starts a program in a process group of its own, so that its children can be stopped with it."""
        options = {"cwd": self.project, "stdin": DEVNULL, "text": True, **options}
        process = subprocess.Popen(
            self.namespace.command(*command), env=self.env | (env or {}), start_new_session=True, **options
        )
        self.enter_context(process)
        self.callback(kill_group, process)
        return process

    def run(self, *command):
        """Runs a program, asserts that it succeeded, and returns what it printed."""
        process = self.start(*command, stdout=PIPE)
        stdout, _ = process.communicate(timeout=TIMEOUT)
        assert process.returncode == 0, stdout
        return stdout

    def start_node_and_log_in(self):
        node = self.start(BINARY, "serve", cwd=self.home, stdout=PIPE)
        invites = (re.search(r"http://\S+#invite=[\w-]+", line) for line in node.stdout)
        self.run(BINARY, "login", "--no-passphrase", next(filter(None, invites))[0])

        watch = self.start(BINARY, "approvals", "watch", "--json", stdout=PIPE, stderr=PIPE)
        assert "Watching" in watch.stderr.readline()
        reader = threading.Thread(target=self.collect_events, args=[watch.stdout])
        reader.start()
        self.callback(reader.join)
        self.callback(kill_group, watch)

    def collect_events(self, lines):
        for line in lines:
            self.events.put(json.loads(line))

    def next_pending_id(self):
        """Waits until a request asks the owner, and returns its id."""
        while True:
            event = self.events.get(timeout=TIMEOUT)
            if event["status"] == "pending":
                return event["pending_id"]

    def approvals(self, *arguments):
        return json.loads(self.run(BINARY, "approvals", *arguments, "--json"))

    def decisions(self):
        """Returns the status of each request and who decided it, oldest first."""
        rows = self.approvals("list", "--order", "oldest")["requests"]
        requests = [self.approvals("show", row["id"]) for row in rows]
        return [(request["status"], request.get("decided_by")) for request in requests]


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
