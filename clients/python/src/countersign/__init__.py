"""Ask countersign before an agent acts. Nothing runs without a receipt, and nothing runs twice."""

from .client import AsyncClient, Client, current_release
from .decorator import gated
from .errors import AlreadyUsed, Changed, Closed, Error, Pending, Refused, SimulateOnly, Unavailable
from .request import Call, Release, Request

__all__ = [
    "AlreadyUsed",
    "AsyncClient",
    "Call",
    "Changed",
    "Client",
    "Closed",
    "Error",
    "Pending",
    "Refused",
    "Release",
    "Request",
    "SimulateOnly",
    "Unavailable",
    "current_release",
    "gated",
]
