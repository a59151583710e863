"""Every reason why a call must not run. Each one's text is fit to hand to the agent."""

from .request import Request


class Error(Exception):
    """The call must not run."""


class Closed(Error):
    """The request was denied or cancelled, or it expired. The text has the approver's reason."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.request = request

    def __str__(self) -> str:
        request = self.request
        by = f" by {request.decided_by}" if request.decided_by else ""
        ending = "expired" if request.status == "expired" else f"was {request.status}{by}"
        return f"the request {ending}" + (f": {request.reason}" if request.reason else "")


class Pending(Error):
    """Nobody decided in time. The request stays open, and the same key picks it up."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.request = request

    def __str__(self) -> str:
        return f"approval is still pending at {self.request.link}"


class Unavailable(Error):
    """No node gave an answer that could be read."""


class Refused(Error):
    """The node turned the call down. `code` is the API's."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class AlreadyUsed(Refused):
    """An earlier run consumed the approval, so the call may have run then."""


class Changed(Refused):
    """The key belongs to a request for another call."""


class SimulateOnly(Refused):
    """Only a simulation was approved."""


_EXPLAINED = {
    "already_consumed": (AlreadyUsed, "its approval was used by an earlier attempt, which may have run it"),
    "idempotency_conflict": (Changed, "the call has changed since approval was asked for"),
    "simulate_only": (SimulateOnly, "only a simulation was approved"),
}


def refusal(code: str, message: str) -> Refused:
    """The exception for an error reply."""
    kind, message = _EXPLAINED.get(code, (Refused, message))
    return kind(code, message)


def for_agent(error: Exception) -> str:
    """What a model is given in place of a tool's result."""
    return f"countersign stopped this call: {error}"
