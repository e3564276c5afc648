"""The client: every operation, and the waits that take several."""

from __future__ import annotations

import copy
import dataclasses
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import httpx

from .. import _settings, models, params
from ..errors import ApprovalRequiredError, BulkheadError, ProtocolError, own_error
from ._runtime import opens, settle, sleep
from .bodies import AsyncCloses
from .login import sign_in
from .operations import AsyncOperations
from .session import AsyncSession
from .transport import AsyncTransport, is_final

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# How many seconds after its last event a stream of records is given up. Noticing its silence takes half of them.
FOLLOW_PATIENCE = 60.0


class AsyncClient(AsyncOperations, AsyncCloses):
    """Calls one deployment with one credential. It is safe for concurrent use.

    Args:
        url: Default: BULKHEAD_URL.
        token: Any credential. Default: BULKHEAD_API_KEY.
        tenant: The ID or name of the tenant to act in. Default: BULKHEAD_TENANT.
        on_hold: Is told when a gate holds a call, which then waits for the decision and is made again.
            Without it, the call raises ApprovalRequiredError.
        timeout: How many seconds to wait for a reply, or for its next bytes. Default: no limit.
        http: For other TLS roots or a proxy. It stays the caller's to close.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tenant: str | None = None,
        on_hold: Callable[[ApprovalRequiredError], object] | None = None,
        timeout: float | None = None,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        url, token = _settings.server_url(url), _settings.credential(token)
        self._owns_http = http is None
        # Each open stream holds a connection, so a cap would starve the calls that feed or stop them.
        http = http or httpx.AsyncClient(limits=httpx.Limits(max_connections=None, max_keepalive_connections=64))
        self._transport = AsyncTransport(http, url, token, _settings.tenant(tenant), timeout, on_hold)

    def with_token(self, token: str) -> Self:
        """A client with another credential, which shares this one's connections and settings."""
        other = copy.copy(self)
        other._owns_http = False
        other._transport = dataclasses.replace(self._transport, token=_settings.credential(token))
        return other

    @staticmethod
    async def login(
        show: Callable[[str, str], object],
        url: str | None = None,
        *,
        tenant: str | None = None,
        http: httpx.AsyncClient | None = None,
    ) -> str:
        """Signs a person in, and returns their token. `show` is given a page to open, and the code to check there."""
        async with httpx.AsyncClient() as own:
            return await sign_in(http or own, _settings.server_url(url), _settings.tenant(tenant), show)

    async def aclose(self) -> None:
        if self._owns_http:
            await self._transport.http.aclose()

    @opens
    async def session(
        self, *, idempotency_key: str | None = None, **request: Unpack[params.SessionRequest]
    ) -> AsyncSession:
        """Creates a session, and waits out any time in the queue."""
        session = AsyncSession(self, await self.create_session(idempotency_key=idempotency_key, **request))
        try:
            await session.await_start()
        except BaseException as error:
            # Nobody would know of it when its turn came.
            await session.__aexit__(type(error), error, error.__traceback__)
            raise
        return session

    @opens
    async def open_session(self, id: str) -> AsyncSession:
        """Takes up a session that exists."""
        return AsyncSession(self, await self.get_session(id))

    async def await_decision(self, approval_id: str) -> models.Approval:
        """Returns once an approval is no longer pending. It outlasts a restart of the server."""
        return await self._transport.await_decision(approval_id)

    async def await_run(self, id: str, progress: Callable[[models.Run], object] | None = None) -> models.Run:
        """Returns an assurance run once it has ended."""
        while True:
            run = await self.get_run(id)
            if progress:
                await settle(progress(run))
            if run.state != "running":
                return run
            await sleep(0.4)

    async def await_build(self, id: str, log: Callable[[str], object] | None = None) -> models.Build:
        """Passes on a build's log from its start, and returns the build. A failure has the code build_failed."""
        async with self.follow_build(id) as events:
            async for event in events:
                if event.build and event.build.state == "failed":
                    raise own_error(422, "build_failed", event.build.error or "the build failed")
                if event.build:
                    return event.build
                if log and event.text:
                    await settle(log(event.text))
        raise ProtocolError("the build's log ended without its outcome")

    async def build_template(
        self, *, log: Callable[[str], object] | None = None, **request: Unpack[params.BuildRequest]
    ) -> models.Template:
        """Starts a build, and waits for its template."""
        await self.await_build((await self.start_build(**request)).id, log)
        return await self.get_template(request["template"])

    async def follow_records(self, *, cursor: str | None = None, **filters: Any) -> AsyncIterator[models.Record]:
        """Yields the records after cursor, or from the beginning, and then new ones as they come.

        It takes the filters of `stream_records`. If the stream breaks, it resumes where it was.
        """
        deadline = 0.0
        while True:
            try:
                async with self.stream_records(cursor=cursor, **filters) as events:
                    async for event in events:
                        cursor = event.cursor or cursor
                        if event.record:
                            yield event.record
                        deadline = time.monotonic() + FOLLOW_PATIENCE
            except BulkheadError as error:
                if is_final(error) or time.monotonic() > deadline:
                    raise
                await sleep(0.5)
