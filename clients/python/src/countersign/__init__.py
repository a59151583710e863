"""The Python client of countersign. A gated call runs only with a receipt, and at most once."""

from .client import AsyncClient, Client, current_release
from .decorator import gated
from .errors import AlreadyUsed, Changed, Closed, Erased, Error, Pending, Refused, SimulateOnly, Unavailable
from .models import Call, Release, Request

__all__ = [
    "AlreadyUsed",
    "AsyncClient",
    "Call",
    "Changed",
    "Client",
    "Closed",
    "Erased",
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
