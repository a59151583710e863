"""JSON that the node and this program cannot read differently.

The form is RFC 8785's, except that integers within 64 bits keep every digit. A value that JSON would
change or drop is refused, so that what people review is what runs.
"""

import hashlib
from decimal import Decimal

import rfc8785

# The node's limit. It also ends a walk through a value that contains itself.
NESTING_LIMIT = 64


def canonical(value: object, depth: int = 0) -> bytes:
    """Raises `ValueError` for what is not plain JSON."""
    if isinstance(value, dict | list | tuple) and depth == NESTING_LIMIT:
        raise ValueError(f"the value nests deeper than {NESTING_LIMIT} levels")
    match value:
        case None | bool() | float() | str():
            return rfc8785.dumps(value)
        case int():
            return _integer(value)
        case list() | tuple():
            return b"[%s]" % b",".join(canonical(item, depth + 1) for item in value)
        case dict():
            if not all(isinstance(key, str) for key in value):
                raise ValueError("the keys of a JSON object must be strings")
            keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
            return b"{%s}" % b",".join(
                canonical(key) + b":" + canonical(value[key], depth + 1) for key in keys
            )
    raise ValueError(
        f"a value of type {type(value).__name__} is not JSON: use a string, number, list or dict"
    )


def _integer(value: int) -> bytes:
    if -(2**63) <= value < 2**64:
        return b"%d" % value
    nearest = float(Decimal(value))
    if Decimal(repr(nearest)) != value:
        raise ValueError("an integer beyond 64 bits would lose digits: send it as a string")
    return rfc8785.dumps(nearest)


def digest(value: object) -> str:
    """The SHA-256 of the canonical form, in hex."""
    return hashlib.sha256(canonical(value)).hexdigest()
