"""Reads and validates a client's settings, which come from its arguments or from the environment."""

import os
from urllib.parse import urlsplit

# httpx mounts that bypass any proxy from the environment for loopback addresses. Such a proxy would see
# the API key, and could not reach this machine's loopback anyway.
BYPASS_PROXY_FOR_LOOPBACK = {"all://127.0.0.1": None, "all://localhost": None, "all://[::1]": None}


def node_urls(urls: str | None) -> list[str]:
    """Splits a comma-separated list of node URLs, which defaults to `COUNTERSIGN_URL`."""
    text = _argument_or_environment("url", urls)
    result = [url.strip().rstrip("/") for url in text.rstrip(",").split(",")]

    for url in result:
        parts = urlsplit(url)
        has_extra_parts = parts.query or parts.fragment or "@" in parts.netloc
        if parts.scheme not in ("http", "https") or not parts.hostname or has_extra_parts:
            # The message does not quote the URL, which may be an invite link or contain a password.
            raise ValueError(
                "a node's URL must be http://HOST:PORT or https://HOST, with no user, query or #"
            )
    return result


def identity_headers(api_key: str | None, agent_id: str | None) -> dict[bytes, bytes]:
    """Returns the headers that identify the agent. `api_key` defaults to `COUNTERSIGN_API_KEY`."""
    headers = {b"x-api-key": _header_value("api_key", _argument_or_environment("api_key", api_key))}
    if agent_id is not None:
        headers[b"x-agent-id"] = _header_value("agent_id", agent_id)
    return headers


def _argument_or_environment(name: str, argument: str | None) -> str:
    variable = f"COUNTERSIGN_{name.upper()}"
    value = os.environ.get(variable, "") if argument is None else argument
    if not value.strip():
        raise ValueError(f"pass {name}, or set {variable}")
    return value.strip()


def _header_value(name: str, value: str) -> bytes:
    if not value.isprintable():
        raise ValueError(f"{name} has a control or invisible character in it: remove that")
    return value.encode()
