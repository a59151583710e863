"""Checks receipts in a tool server. A receipt is accepted once, and only for the call that it released."""

import math
import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import httpx
import jwt

from .canonical import digest
from .errors import Error, Unavailable
from .models import Mode
from .settings import http_client, node_urls

# How long a used id is kept after its receipt expires, so that setting the clock back cannot allow a reuse.
RETENTION_SECONDS = 86_400

# How old the fetched keys may get. This bounds how long a key that has leaked is still accepted.
KEYS_MAX_AGE_SECONDS = 60
# The least time between two fetches for unknown keys, so that forged receipts cannot flood the node.
REFETCH_INTERVAL_SECONDS = 1

REQUIRED_CLAIMS = ["iss", "sub", "aud", "jti", "exp", "digest", "salt", "approvers"]


class BadReceipt(Error):
    """The receipt does not permit this call."""


@dataclass(frozen=True)
class Receipt:
    """What an accepted receipt says about its call."""

    request_id: str
    agent_id: str
    approvers: list[str]
    context: dict[str, Any] | None = None


class Store(Protocol):
    """Records the ids of used receipts. All instances of a tool server must share the same store."""

    def take(self, jti: str, keep_until: int) -> bool:
        """Atomically and durably records `jti` until a Unix time, and returns whether it was new."""


class SqliteStore:
    """A store that the processes of one machine can share. By default it is in the user's state folder."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
            path = Path(state_home, "countersign/used.db")

        # An absolute path is unaffected by a change of directory, and cannot be SQLite's special `:memory:`.
        self._path = Path(path).absolute()
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(self._connect()) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS used (jti TEXT PRIMARY KEY, keep_until INTEGER NOT NULL)")
            db.execute("CREATE INDEX IF NOT EXISTS by_age ON used (keep_until)")

    def take(self, jti: str, keep_until: int) -> bool:
        with closing(self._connect()) as db, db:
            db.execute("DELETE FROM used WHERE keep_until < ?", (time.time(),))
            inserted = db.execute("INSERT OR IGNORE INTO used VALUES (?, ?)", (jti, keep_until))
            return inserted.rowcount == 1

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=30, isolation_level="IMMEDIATE")
        # SQLite commits by deleting its journal file, and only EXTRA fsyncs the directory after that.
        db.execute("PRAGMA synchronous = EXTRA")
        return db


def fetch_keys(tenant: str, url: str | None = None) -> dict[str, Any]:
    """Fetches the tenant's JWKS from the first node that responds. `url` defaults to `COUNTERSIGN_URL`."""
    urls = node_urls(url)
    with http_client(urls, httpx.Client, httpx.HTTPTransport) as http:
        for node in urls:
            try:
                response = http.get(f"{node}/api/v1/tenants/{quote(tenant, safe='@+')}/jwks.json")
                return dict(response.raise_for_status().json())
            except (httpx.HTTPError, ValueError, TypeError) as error:
                last_error = error
    raise Unavailable(f"cannot fetch the keys of the tenant {tenant!r}: {last_error}")


class _FetchedKeys:
    """A tenant's JWKS, which is fetched again when it is old or lacks a key. Threads may share it."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self._url = ",".join(node_urls(None))
        self._lock = threading.Lock()
        self._refetched_at = -math.inf
        self._refetch_error: Unavailable | None = None
        self._fetch()

    def __getitem__(self, kid: str) -> jwt.PyJWK:
        asked_at = time.monotonic()
        self._refresh_if_old()
        with suppress(KeyError):
            return self._keys[kid]

        with self._lock:
            # Only a fetch that began after the receipt arrived is sure to have its key. Waiting for the next
            # one, instead of refusing, keeps forged receipts from getting a real one refused.
            if self._refetched_at <= asked_at:
                self._refetch()
            if self._refetch_error is not None:
                raise Unavailable(str(self._refetch_error))
            return self._keys[kid]

    def _fetch(self) -> None:
        self._refresh_at = time.monotonic() + KEYS_MAX_AGE_SECONDS
        self._keys = jwt.PyJWKSet.from_dict(fetch_keys(self._tenant, self._url))

    def _refetch(self) -> None:
        time.sleep(max(0, self._refetched_at + REFETCH_INTERVAL_SECONDS - time.monotonic()))
        self._refetched_at = time.monotonic()
        try:
            self._fetch()
            self._refetch_error = None
        except Unavailable as error:
            self._refetch_error = error

    def _refresh_if_old(self) -> None:
        """Keeps the keys that it has while no node responds, and while another thread is fetching."""
        if time.monotonic() < self._refresh_at or not self._lock.acquire(blocking=False):
            return
        try:
            with suppress(Unavailable):
                self._fetch()
        finally:
            self._lock.release()


class ReceiptChecker:
    """Checks one tenant's receipts. It follows the tenant's JWKS through rotations, unless `keys` pins it."""

    def __init__(
        self, tenant: str, *, keys: dict[str, Any] | None = None, store: Store | None = None
    ) -> None:
        self._tenant = tenant.lower()
        self._keys = _FetchedKeys(tenant) if keys is None else jwt.PyJWKSet.from_dict(keys)
        self._store = SqliteStore() if store is None else store

    def check(
        self,
        receipt: str,
        action: str,
        arguments: Any,
        *,
        namespace: str = "default",
        mode: Mode = "execute",
        context: dict[str, Any] | None = None,
    ) -> Receipt:
        """Accepts `receipt` for the call that the server is about to run, or raises `BadReceipt`.

        If `context` is given, the call must have been approved in exactly that context. Otherwise the result
        says in which context it was approved.

        The receipt is recorded as used only if it passes every other check. This raises `Unavailable` if the
        receipt names an unknown key, and the keys cannot be fetched again.
        """
        claims = self._verify(receipt)
        if claims["aud"] != mode:
            raise BadReceipt(f"the receipt is to {claims['aud']} the call, not to {mode} it")

        digest_fields = {
            "action": action,
            "agent_id": claims["sub"],
            "arguments": {} if arguments is None else arguments,
            "namespace": namespace,
            "salt": claims["salt"],
            "tenant": self._tenant,
        }
        if context is None:
            context = claims.get("context")
        if context is not None:
            digest_fields["context"] = context
        try:
            call_digest = digest(digest_fields)
        except ValueError as error:
            raise BadReceipt(f"no receipt can cover these arguments: {error}") from None
        if call_digest != claims["digest"]:
            raise BadReceipt(
                "the receipt is for another call: its action, arguments, namespace or context differ"
            )

        # Only `True` counts, so that a faulty store which returns some other truthy value accepts nothing.
        is_first_use = self._store.take(claims["jti"], claims["exp"] + RETENTION_SECONDS)
        if is_first_use is not True:
            raise BadReceipt("the receipt has been used: ask for approval again")
        return Receipt(claims["jti"], claims["sub"], claims["approvers"], context)

    def _verify(self, receipt: str) -> dict[str, Any]:
        """Checks the signature, issuer and expiry, and returns the claims."""
        try:
            key = self._keys[jwt.get_unverified_header(receipt)["kid"]]
            # `iat` is not checked: the node's clock may be slightly ahead, and the claim adds no protection.
            return jwt.decode(
                receipt,
                key,
                algorithms=["EdDSA"],
                issuer=[self._tenant],
                options={"require": REQUIRED_CLAIMS, "verify_aud": False, "verify_iat": False},
            )
        except KeyError:
            raise BadReceipt(f"the receipt is not signed with a key of the tenant {self._tenant}") from None
        except (jwt.PyJWTError, ValueError) as error:
            raise BadReceipt(f"the receipt is not valid: {error}") from None
