"""Canonical JSON, which the node and this package write byte for byte the same.

The form is that of RFC 8785, except that integers within 64 bits keep every digit. A value that JSON
would change or drop is rejected, so that the call which people review is the call which runs.
"""

import hashlib
from decimal import Decimal
from typing import Any

import rfc8785

# The same as the node's limit. It also stops the recursion on a value that contains itself.
MAX_NESTING = 64


def canonical_json(value: object, depth: int = 0) -> bytes:
    """Serializes `value`, or raises `ValueError` if it is not plain JSON."""
    if isinstance(value, dict | list | tuple) and depth == MAX_NESTING:
        raise ValueError(f"the value nests deeper than {MAX_NESTING} levels")

    match value:
        case None | bool() | float() | str():
            return rfc8785.dumps(value)
        case int():
            return _serialize_integer(value)
        case list() | tuple():
            return b"[" + b",".join(canonical_json(item, depth + 1) for item in value) + b"]"
        case dict():
            return _serialize_object(value, depth)
    raise ValueError(
        f"a value of type {type(value).__name__} is not JSON: use a string, number, list or dict"
    )


def digest(value: object) -> str:
    """Returns the SHA-256 of the canonical JSON of `value`, in hex."""
    return hashlib.sha256(canonical_json(value)).hexdigest()


def _serialize_object(value: dict[Any, Any], depth: int) -> bytes:
    if not all(isinstance(key, str) for key in value):
        raise ValueError("the keys of a JSON object must be strings")

    # RFC 8785 sorts keys by their UTF-16 code units, which differs from Python's order of code points.
    keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
    members = [canonical_json(key) + b":" + canonical_json(value[key], depth + 1) for key in keys]
    return b"{" + b",".join(members) + b"}"


def _serialize_integer(value: int) -> bytes:
    if -(2**63) <= value < 2**64:
        return b"%d" % value

    # The node reads a larger integer as a double, so the double must print as the same number.
    nearest_double = float(Decimal(value))
    if Decimal(repr(nearest_double)) != value:
        raise ValueError("an integer beyond 64 bits would lose digits: send it as a string")
    return rfc8785.dumps(nearest_double)
