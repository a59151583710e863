"""A network namespace that has only loopback, so that the programs in it can reach nothing but each other.

A child process, which is this file run as a script, keeps the namespace alive. The namespace belongs to a
new user namespace, so creating it needs no privilege. The test process stays outside. It can still serve
the programs inside, because a socket remains in the namespace in which it was created.
"""

import contextlib
import socket
import subprocess
import sys


class LoopbackNamespace:
    def __init__(self, pid, channel):
        self.pid = pid
        self.channel = channel

    def command(self, *arguments):
        """Returns the command line that runs `arguments` in the namespace, as the current user."""
        enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        return [*enter, *arguments]

    def listen(self):
        """Returns a socket that listens on a free port of the namespace's loopback."""
        self.channel.send(b"?")
        _, descriptors, _, _ = socket.recv_fds(self.channel, 1, 1)
        return socket.socket(fileno=descriptors[0])


@contextlib.contextmanager
def loopback_namespace():
    ours, theirs = socket.socketpair()
    unshare = ["unshare", "--map-current-user", "--keep-caps", "--net"]
    with subprocess.Popen([*unshare, sys.executable, __file__], stdin=theirs) as holder, ours:
        theirs.close()
        assert ours.recv(1), "cannot create a network namespace: allow unprivileged user namespaces"
        yield LoopbackNamespace(holder.pid, ours)


def hold_namespace(channel):
    """Sends one byte when loopback is up, and then a listening socket for each byte that it receives."""
    subprocess.run(
        ["ip", "link", "set", "lo", "up"], env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}, check=True
    )
    channel.send(b"!")

    while channel.recv(1):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            socket.send_fds(channel, [b"!"], [listener.fileno()])


if __name__ == "__main__":
    hold_namespace(socket.socket(fileno=sys.stdin.fileno()))
