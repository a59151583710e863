"""Finds and validates a client's settings: in its arguments, the environment, or the saved agent profile."""

import ipaddress
import os
import sys
import tomllib
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

HttpClient = TypeVar("HttpClient", httpx.Client, httpx.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:9077"

# Connections are unlimited because each waiting call holds one. With a limit, waiting calls could block
# another call from consuming its approval or reporting its outcome.
CONNECTION_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


def find_credential(url: str | None, api_key: str | None) -> tuple[list[str], str]:
    """Returns the nodes' URLs and the API key. The profile is read only if no key is given."""
    url = _argument_or_environment("url", url)
    api_key = _argument_or_environment("api_key", api_key)
    if api_key is not None:
        return node_urls(url or DEFAULT_URL), api_key

    profile = _read_agent_profile()
    urls = node_urls(url or profile.get("url", DEFAULT_URL))
    # The profile's key is sent only to the profile's own nodes.
    if "api_key" not in profile or not set(urls) <= set(node_urls(profile.get("url", DEFAULT_URL))):
        raise ValueError(
            f"pass api_key, or set COUNTERSIGN_API_KEY: {_profile_path()} has none for this node"
        )
    return urls, profile["api_key"]


def node_urls(urls: str | None) -> list[str]:
    """Splits a comma-separated list of node URLs. It defaults to `COUNTERSIGN_URL`, and then the profile's."""
    text = _argument_or_environment("url", urls) or _read_agent_profile().get("url", DEFAULT_URL)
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


def identity_headers(api_key: str, agent_id: str | None) -> dict[bytes, bytes]:
    headers = {b"x-api-key": _header_value("api_key", api_key)}
    if agent_id is not None:
        headers[b"x-agent-id"] = _header_value("agent_id", agent_id)
    return headers


def http_client(
    urls: list[str], client: type[HttpClient], transport: type[httpx.HTTPTransport | httpx.AsyncHTTPTransport]
) -> HttpClient:
    """Returns an httpx client that reaches loopback without a proxy, which would see the API key."""
    try:
        return client(**_http_options(urls, transport))
    except (ValueError, ImportError, httpx.InvalidURL) as error:
        variables = "ALL_PROXY, HTTPS_PROXY, HTTP_PROXY and NO_PROXY"
        raise ValueError(
            f"httpx cannot use the proxy that {variables} describe: correct or unset them"
        ) from error


def _http_options(
    urls: list[str], transport: type[httpx.HTTPTransport | httpx.AsyncHTTPTransport]
) -> dict[str, Any]:
    hosts = [urlsplit(url).hostname or "" for url in urls]
    if all(map(_is_loopback, hosts)):
        # With a transport, httpx does not read the proxy variables, some of whose values make it raise.
        return {"transport": transport(limits=CONNECTION_LIMITS)}

    direct = [f"[{host}]" if ":" in host else host for host in hosts if _is_loopback(host)]
    return {"mounts": {f"all://{host}": None for host in direct}, "limits": CONNECTION_LIMITS}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _profile_path() -> Path:
    if sys.platform == "darwin":
        config = Path.home() / "Library/Application Support"
    else:
        configured = Path(os.environ.get("XDG_CONFIG_HOME", ""))
        config = configured if configured.is_absolute() else Path.home() / ".config"
    return config / "countersign/profiles/agent.toml"


def _read_agent_profile() -> dict[str, str]:
    """Returns the text fields of the profile that a node saves on its first start, if it exists."""
    path = _profile_path()
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    return {name: value for name, value in fields.items() if isinstance(value, str)}


def _argument_or_environment(name: str, argument: str | None) -> str | None:
    """An empty variable counts as unset. An empty argument is a mistake, and must not select another identity."""
    variable = f"COUNTERSIGN_{name.upper()}"
    if argument is None:
        return os.environ.get(variable, "").strip() or None
    if not argument.strip():
        raise ValueError(f"{name} is empty: pass one, or set {variable}")
    return argument.strip()


def _header_value(name: str, value: str) -> bytes:
    if not value.isprintable():
        raise ValueError(f"{name} has a control or invisible character in it: remove that")
    return value.encode()
