"""The client's data types: a call, the request for its approval, and the release that permits it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, get_args

Mode = Literal["execute", "simulate"]
Status = Literal["pending", "approved", "denied", "expired", "cancelled", "consumed"]


@dataclass(frozen=True)
class Call:
    """What an agent wants to do: the body of `POST /approvals`.

    `arguments` is any JSON value. `context` is what the caller observed about where the call runs.
    """

    action: str
    arguments: Any = None
    namespace: str | None = None
    summary: str | None = None
    mode: Mode = "execute"
    ttl: int | None = None
    session: str | None = None
    correlation_id: str | None = None
    context: dict[str, Any] | None = None


@dataclass(frozen=True)
class KeyedCall:
    """A call with the idempotency key under which a framework adapter submits it."""

    call: Call
    key: str


@dataclass(frozen=True)
class Request:
    """A snapshot of an approval request. People review it at `link`, and `json` is the node's response."""

    id: str
    status: Status
    action: str
    decided_by: str | None
    reason: str | None
    expires_at: datetime
    link: str
    json: dict[str, Any] = field(repr=False)

    @property
    def erased(self) -> bool:
        """Whether an owner has erased the request's arguments, context, summary and outcome's detail."""
        return bool(self.json.get("erased"))

    @classmethod
    def from_response(cls, body: dict[str, Any], node_url: str) -> Self:
        if body["status"] not in get_args(Status):
            raise ValueError(f"unknown status {body['status']!r}")

        return cls(
            id=body["id"],
            status=body["status"],
            action=body["action"],
            decided_by=body["decided_by"],
            reason=body["reason"],
            expires_at=datetime.fromisoformat(body["expires_at"]),
            link=f"{node_url}/w/{body['tenant']}/console/approvals?approval={body['id']}",
            json=body,
        )


@dataclass
class Release:
    """Permission to run one call once. Set `failure` to report a failure without raising an exception."""

    request: Request
    receipt: str = field(repr=False)
    attempt: str = field(repr=False)
    failure: str | None = None
