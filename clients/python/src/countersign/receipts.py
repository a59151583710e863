"""For tool servers: a receipt is accepted only for the exact call that it released, and only once."""

import os
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import httpx
import jwt

from .canonical import digest
from .client import NO_PROXY
from .errors import Error, Unavailable
from .flow import node_urls
from .request import Mode

# Seconds that an id is kept after its receipt expires, so that a clock that is set back revives nothing.
MARGIN = 86_400

CLAIMS = ["iss", "sub", "aud", "jti", "exp", "digest", "salt", "approvers"]


class BadReceipt(Error):
    """The receipt does not permit this call."""


@dataclass(frozen=True)
class Receipt:
    request_id: str
    agent_id: str
    approvers: list[str]


class Store(Protocol):
    """The ids of the receipts that were accepted. Every instance of a tool server must share one."""

    def take(self, jti: str, keep_until: int) -> bool:
        """Records `jti` durably until that Unix time, and says in the same atomic step if it was new."""


class SqliteStore:
    """A store for the processes of one machine. It defaults to a file in the user's state folder."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            path = Path(
                os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "countersign/used.db"
            )
        # Absolute, so that it is one file wherever the process goes, and never SQLite's `:memory:`.
        self._path = Path(path).absolute()
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(self._connect()) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS used (jti TEXT PRIMARY KEY, keep_until INTEGER NOT NULL)")
            db.execute("CREATE INDEX IF NOT EXISTS by_age ON used (keep_until)")

    def take(self, jti: str, keep_until: int) -> bool:
        with closing(self._connect()) as db, db:
            db.execute("DELETE FROM used WHERE keep_until < ?", (time.time(),))
            return db.execute("INSERT OR IGNORE INTO used VALUES (?, ?)", (jti, keep_until)).rowcount == 1

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=30, isolation_level="IMMEDIATE")
        # A commit is the removal of the journal, and only this level syncs that.
        db.execute("PRAGMA synchronous = EXTRA")
        return db


def fetch_keys(tenant: str, url: str | None = None) -> dict[str, Any]:
    """The tenant's JWKS, from the first node that gives it. `url` defaults to `COUNTERSIGN_URL`."""
    with httpx.Client(mounts=NO_PROXY) as http:
        for node in node_urls(url):
            try:
                reply = http.get(f"{node}/api/v1/tenants/{quote(tenant, safe='')}/jwks.json")
                return dict(reply.raise_for_status().json())
            except (httpx.HTTPError, ValueError, TypeError) as error:
                cause = error
    raise Unavailable(f"cannot fetch the keys of the tenant {tenant!r}: {cause}")


class ReceiptChecker:
    """Checks the receipts of one tenant, without calling a node. `keys` is its JWKS, fetched by default."""

    def __init__(
        self, tenant: str, *, keys: dict[str, Any] | None = None, store: Store | None = None
    ) -> None:
        self._tenant = tenant.lower()
        self._keys = jwt.PyJWKSet.from_dict(fetch_keys(tenant) if keys is None else keys)
        self._store = SqliteStore() if store is None else store

    def check(
        self, receipt: str, action: str, arguments: Any, *, namespace: str = "default", mode: Mode = "execute"
    ) -> Receipt:
        """Spends `receipt` on the call that the server is about to run, or raises `BadReceipt`.

        A receipt that is refused for any other reason than reuse is not spent.
        """
        claims = self._verify(receipt)
        if claims["aud"] != mode:
            raise BadReceipt(f"the receipt is to {claims['aud']} the call, not to {mode} it")
        call = {"action": action, "arguments": {} if arguments is None else arguments, "namespace": namespace}
        try:
            own = digest({**call, "agent_id": claims["sub"], "salt": claims["salt"], "tenant": self._tenant})
        except ValueError as error:
            raise BadReceipt(f"no receipt can cover these arguments: {error}") from None
        if own != claims["digest"]:
            raise BadReceipt("the receipt is for another call: its action, arguments or namespace differ")
        if self._store.take(claims["jti"], claims["exp"] + MARGIN) is not True:
            raise BadReceipt("the receipt has been used: ask for approval again")
        return Receipt(claims["jti"], claims["sub"], claims["approvers"])

    def _verify(self, receipt: str) -> dict[str, Any]:
        try:
            key = self._keys[jwt.get_unverified_header(receipt)["kid"]]
            # A node's clock may be a little ahead of this one, and `iat` protects nothing.
            return jwt.decode(
                receipt,
                key,
                algorithms=["EdDSA"],
                issuer=[self._tenant],
                options={"require": CLAIMS, "verify_aud": False, "verify_iat": False},
            )
        except KeyError:
            raise BadReceipt(f"the receipt is not signed with a key of the tenant {self._tenant}") from None
        except (jwt.PyJWTError, ValueError) as error:
            raise BadReceipt(f"the receipt is not valid: {error}") from None
