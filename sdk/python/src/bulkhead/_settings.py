"""Checks a client's settings, and fills them in from the environment."""

import os
import re

import httpx


def server_url(given: str | None) -> str:
    url = os.environ.get("BULKHEAD_URL", "") if given is None else given
    if not url:
        raise ValueError("set BULKHEAD_URL, or pass url")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query or parsed.fragment:
        raise ValueError(f"{url!r} is not a server URL such as http://127.0.0.1:7700")
    return url.rstrip("/")


def credential(given: str | None) -> str:
    key = (os.environ.get("BULKHEAD_API_KEY", "") if given is None else given).strip()
    if not key:
        raise ValueError("set BULKHEAD_API_KEY, or pass token")
    # Later, the HTTP library would refuse it too, but quote it in the error.
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("the API key has a space or a character that no credential has")
    return key


def tenant(given: str | None) -> str:
    return os.environ.get("BULKHEAD_TENANT", "") if given is None else given
