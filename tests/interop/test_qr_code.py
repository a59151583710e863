"""The QR code of an invite, read by the ZXing decoder."""

import os
import pty
import re
import subprocess

import zxingcpp

from conftest import BINARY
from helpers import AdminClient

PIXELS_PER_MODULE = 4

# Whether the upper and the lower half of each character is dark.
HALVES = {"█": "11", "▀": "10", "▄": "01", " ": "00"}


def scan(rows):
    pixel_rows = [
        b"".join((b"\x00" if module == "1" else b"\xff") * PIXELS_PER_MODULE for module in row)
        for row in rows
        for _ in range(PIXELS_PER_MODULE)
    ]
    image = memoryview(b"".join(pixel_rows)).cast("B", (len(pixel_rows), len(pixel_rows[0])))
    return zxingcpp.read_barcode(image).text


def test_the_code_in_the_response_is_the_invites_link(node):
    invite = AdminClient(node).send_signed("POST", "/principals/admin/invites", {})
    assert scan(invite["qr_code"]) == invite["url"]


def test_the_code_in_the_terminal_is_the_invites_link(node):
    env = {
        "COUNTERSIGN_URL": node.url,
        "COUNTERSIGN_API_KEY": node.api_key,
        "COUNTERSIGN_SECRET": node.secret,
    }
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [BINARY, "principals", "invite", "admin"], env=env, stdout=terminal, stderr=terminal
    ):
        os.close(terminal)
        output = b""
        while b"public_url" not in output:
            output += os.read(screen, 65536)
    os.close(screen)

    text = output.decode()
    lines = re.findall(r"m([█▀▄ ]+)\x1b\[0m", text)
    rows = ["".join(HALVES[character][half] for character in line) for line in lines for half in (0, 1)]
    assert scan(rows) == re.search(r"http\S+", text)[0]
