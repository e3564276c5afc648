"""Makes calls: credentials, retries, idempotency keys, and waiting for approvals."""

import base64
import dataclasses
import io
import secrets
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import httpx

from .. import _codec, models
from .._call import Call, route
from ..errors import APIError, ApprovalRequiredError, BulkheadError, ConnectionFailedError, StreamBrokenError
from ._runtime import Finish, chunks, settle, shielded, sleep
from .bodies import AsyncDownload, AsyncEvents, E
from .websocket import AsyncWebSocket

T = TypeVar("T")

ATTEMPTS = 3
CONNECT_TIMEOUT = 30.0
MAX_PROBLEM = 64 << 10


def is_final(error: BulkheadError) -> bool:
    """Whether the server itself has said that trying again is no use."""
    return isinstance(error, APIError) and not error.retryable


@dataclasses.dataclass
class AsyncTransport:
    http: httpx.AsyncClient
    url: str
    token: str = dataclasses.field(repr=False)
    tenant: str | None
    timeout: float | None
    on_hold: Callable[[ApprovalRequiredError], object] | None

    async def send(self, call: Call) -> None:
        await self._call(call, httpx.Response.aread)

    async def fetch(self, call: Call, model: type[T]) -> T:
        return _codec.decode(model, await self._call(call, httpx.Response.aread))

    async def pages(self, call: Call, model: type[T]) -> AsyncIterator[T]:
        if call.query.get("limit") is None:
            call.query["limit"] = 200
        while True:
            page = _codec.decode_page(model, await self._call(call, httpx.Response.aread))
            for item in page.items:
                yield item
            if not page.next_cursor:
                return
            call.query["cursor"] = page.next_cursor

    async def download(self, call: Call) -> AsyncDownload:
        async def finish(response: httpx.Response) -> AsyncDownload:
            return AsyncDownload(response)

        return await self._call(call, finish)

    async def events(self, call: Call, model: type[E]) -> AsyncEvents[E]:
        async def finish(response: httpx.Response) -> AsyncEvents[E]:
            events = AsyncEvents(response, model)
            if call.keyed:
                # Until its first event names the command, only the key can find it again.
                await events._await_line()
            return events

        return await self._call(call, finish)

    async def websocket(self, call: Call) -> AsyncWebSocket:
        async def finish(response: httpx.Response) -> AsyncWebSocket:
            return AsyncWebSocket(response, self.timeout)

        upgrade = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(secrets.token_bytes(16)).decode(),
        }
        return await self._call(call, finish, upgrade)

    async def await_decision(self, approval_id: str) -> models.Approval:
        call = Call("GET", route("/v1/approvals/{id}", id=approval_id), query={"wait_seconds": 25})
        patient = dataclasses.replace(self, timeout=60)
        failures = 0
        while True:
            try:
                approval = await patient.fetch(call, models.Approval)
            except BulkheadError as error:
                failures += 1
                if is_final(error) or failures == 30:
                    raise
                await sleep(1)
                continue
            if approval.state != "pending":
                return approval
            failures = 0

    async def _call(self, call: Call, finish: Finish[T], upgrade: dict[str, str] | None = None) -> T:
        """Makes a held call again whatever the decision, so that it gets the server's own word for it."""
        source = call.content
        start = source.tell() if isinstance(source, io.IOBase) and source.seekable() else None
        while True:
            try:
                return await self._try(call, finish, upgrade or {})
            except ApprovalRequiredError as held:
                if self.on_hold is None or (start is None and not isinstance(source, str | bytes | None)):
                    raise
                await settle(self.on_hold(held))
                await self.await_decision(held.approval_id)
            if start is not None:
                source.seek(start)

    async def _try(self, call: Call, finish: Finish[T], upgrade: dict[str, str]) -> T:
        """If the connection fails, a call that is safe to repeat is tried twice more."""
        request = self._request(call, upgrade)
        attempts = ATTEMPTS if call.keyed or call.repeatable or call.method == "GET" else 1
        attempt = 1
        while True:
            request.extensions["timeout"] = httpx.Timeout(self.timeout, connect=CONNECT_TIMEOUT).as_dict()
            try:
                return await self._exchange(request, finish)
            except (httpx.RequestError, StreamBrokenError) as error:
                if attempt == attempts or isinstance(error, httpx.ReadTimeout):
                    raise ConnectionFailedError(f"{call.method} {self.url}{call.path}: {error!r}") from error
            await sleep(attempt / 10)
            attempt += 1

    def _request(self, call: Call, upgrade: dict[str, str]) -> httpx.Request:
        headers = {"Authorization": f"Bearer {self.token}", **upgrade}
        if self.tenant:
            headers["Bulkhead-Tenant"] = self.tenant
        if call.keyed:
            headers["Idempotency-Key"] = call.key or secrets.token_urlsafe(24)
        content = call.content
        if call.body is not None:
            headers["Content-Type"], content = "application/json", _codec.encode(call.body)
        elif call.content_type:
            headers["Content-Type"] = call.content_type
            content = content if isinstance(content, str | bytes) else chunks(content)
        query = _codec.encode_query(call.query)
        return self.http.build_request(
            call.method, self.url + call.path, params=query, headers=headers, content=content
        )

    async def _exchange(self, request: httpx.Request, finish: Finish[T]) -> T:
        response = await self.http.send(request, stream=True, follow_redirects=False)
        try:
            if response.status_code == 101 if "Upgrade" in request.headers else response.is_success:
                return await finish(response)
            body = b""
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > MAX_PROBLEM:
                    break
            raise _codec.decode_refusal(response.status_code, body)
        except BaseException:
            with shielded():
                await response.aclose()
            raise
