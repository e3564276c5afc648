"""Signs a person in by the device flow of RFC 8628."""

import time
from collections.abc import Callable
from typing import Any

import httpx

from .. import _codec
from ..errors import ConnectionFailedError, LoginError
from ._runtime import settle, sleep


async def sign_in(http: httpx.AsyncClient, url: str, tenant: str, show: Callable[[str, str], object]) -> str:
    async def post(step: str, **form: str) -> dict[str, Any]:
        try:
            response = await http.post(f"{url}/auth/device/{step}", data={"client_id": "bulkhead-cli", **form})
        except httpx.RequestError as error:
            raise ConnectionFailedError(f"signing in at {url}: {error!r}") from error
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict) or not reply.keys() & {"error", "device_code", "access_token"}:
            raise _codec.decode_refusal(response.status_code, response.content)
        if reply.get("error") not in (None, "authorization_pending", "slow_down"):
            raise LoginError(f"the sign-in failed: {reply.get('error_description') or reply['error']}")
        return reply

    device = await post("code", tenant=tenant)
    if "device_code" not in device:
        raise LoginError(f"the sign-in could not begin: {device.get('error')}")
    await settle(show(device["verification_uri_complete"], device["user_code"]))
    interval, deadline = device.get("interval", 5), time.monotonic() + device["expires_in"]
    while time.monotonic() < deadline:
        await sleep(interval)
        grant = "urn:ietf:params:oauth:grant-type:device_code"
        reply = await post("token", grant_type=grant, device_code=device["device_code"])
        if "access_token" in reply:
            return str(reply["access_token"])
        if reply.get("error") == "slow_down":
            interval += 5
    raise LoginError("nobody confirmed the sign-in in time")
