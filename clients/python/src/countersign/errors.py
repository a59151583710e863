"""The exceptions that stop a call from running. Their messages are safe to show to the model."""

from .models import Request


class Error(Exception):
    """The base class: the call must not run."""


class Closed(Error):
    """The request was denied or cancelled, or it expired. The message includes the approver's reason."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.request = request

    def __str__(self) -> str:
        request = self.request
        reason = f": {request.reason}" if request.reason else ""
        if request.status == "expired":
            return f"the request expired{reason}"

        decider = f" by {request.decided_by}" if request.decided_by else ""
        return f"the request was {request.status}{decider}{reason}"


class Pending(Error):
    """Nobody decided before the timeout. The request stays open, and a call with the same key resumes it."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.request = request

    def __str__(self) -> str:
        return f"approval is still pending at {self.request.link}"


class Unavailable(Error):
    """No node gave a valid response before the retry timeout."""


class Refused(Error):
    """The node returned an error. `code` is the API's error code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class AlreadyUsed(Refused):
    """An earlier run consumed the approval, so the call may have run then."""


class Changed(Refused):
    """The idempotency key was already used for a different call."""


class Erased(Refused):
    """The request that the idempotency key names was closed and then erased. The call may have run."""


class SimulateOnly(Refused):
    """Only a simulation was approved."""


# The error codes that have their own exception class, each with a message written for the model.
_SPECIFIC_ERRORS = {
    "already_consumed": (AlreadyUsed, "its approval was used by an earlier attempt, which may have run it"),
    "erased": (Erased, "its earlier request is closed and has been erased, and the call may have run then"),
    "idempotency_conflict": (Changed, "the call has changed since approval was asked for"),
    "simulate_only": (SimulateOnly, "only a simulation was approved"),
}


def error_from_response(code: str, message: str) -> Refused:
    """Returns the exception for an error response of the API."""
    if code not in _SPECIFIC_ERRORS:
        return Refused(code, message)

    error_class, specific_message = _SPECIFIC_ERRORS[code]
    return error_class(code, specific_message)


def message_for_model(error: Exception) -> str:
    """Returns the text that a model receives instead of the tool's result."""
    return f"countersign stopped this call: {error}"
