"""A call, the request that asks for it, and the release that permits it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, get_args

Mode = Literal["execute", "simulate"]
Status = Literal["pending", "approved", "denied", "expired", "cancelled", "consumed"]


@dataclass(frozen=True)
class Call:
    """What an agent wants to do: the body of `POST /approvals`. `arguments` is any JSON value."""

    action: str
    arguments: Any = None
    namespace: str | None = None
    summary: str | None = None
    mode: Mode = "execute"
    ttl: int | None = None
    session: str | None = None
    correlation_id: str | None = None


@dataclass(frozen=True)
class Request:
    """A request as it stood when it was read. People review it at `link`. `json` is the whole reply."""

    id: str
    status: Status
    action: str
    decided_by: str | None
    reason: str | None
    expires_at: datetime
    link: str
    json: dict[str, Any] = field(repr=False)

    @classmethod
    def read(cls, reply: dict[str, Any], url: str) -> Self:
        if reply["status"] not in get_args(Status):
            raise ValueError(f"unknown status {reply['status']!r}")
        return cls(
            id=reply["id"],
            status=reply["status"],
            action=reply["action"],
            decided_by=reply["decided_by"],
            reason=reply["reason"],
            expires_at=datetime.fromisoformat(reply["expires_at"]),
            link=f"{url}/w/{reply['tenant']}/console/approvals?approval={reply['id']}",
            json=reply,
        )


@dataclass
class Release:
    """Leave to run a call, once. Set `failure` to report that it failed without raising."""

    request: Request
    receipt: str = field(repr=False)
    attempt: str = field(repr=False)
    failure: str | None = None
