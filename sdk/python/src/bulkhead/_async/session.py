"""One sandbox, and all that can be done with it."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

from .. import models, params
from ..errors import APIError, BulkheadError, KilledError, own_error
from ._runtime import opens, shielded, sleep
from .bodies import AsyncEvents
from .files import AsyncFiles
from .operations import AsyncOperations
from .port import AsyncPortConnection
from .session_operations import AsyncSessionOperations
from .stream import AsyncStream
from .terminal import AsyncTerminal

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Program = str | Sequence[str] | None


def _named(program: Program) -> dict[str, Any]:
    if program is None:
        return {}
    return {"command": program} if isinstance(program, str) else {"argv": program}


class AsyncSession(AsyncSessionOperations):
    """The end of its scope deletes it, unless a kill keeps it in quarantine."""

    def __init__(self, client: AsyncOperations, info: models.Session) -> None:
        self._client = client
        self.id = info.id
        self.info = info
        """As it was last seen. `refresh` looks again."""
        self.token = info.token
        """A task token for this session alone, if this client created it."""
        self.files = AsyncFiles(client, info.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with shielded():
            with contextlib.suppress(BulkheadError):
                await self.refresh()
            # An owner's delete would go through, and destroy what the kill has kept for people to look at.
            if self.info.state == "quarantined":
                return
            try:
                with contextlib.suppress(KilledError):
                    await self.delete()
            except BulkheadError as failure:
                if error is None:
                    raise
                warnings.warn(f"{self.id} could not be deleted: {failure}", RuntimeWarning, stacklevel=2)

    async def refresh(self) -> models.Session:
        self.info = await self._client.get_session(self.id)
        return self.info

    async def delete(self) -> None:
        """Ends the session. One that has already ended is no error."""
        await self._client.delete_session(self.id)

    async def await_start(self) -> models.Session:
        """Waits while the session is queued or starting, and raises if it ends instead."""
        pause = 0.05
        while self.info.state in ("queued", "starting"):
            await sleep(pause)
            pause = min(2 * pause, 2)
            try:
                await self.refresh()
            except APIError as error:
                if not error.retryable:
                    raise
        if self.info.started_at is None:
            why = ": ".join(filter(None, ["the session did not start", self.info.end_reason, self.info.end_detail]))
            raise own_error(409, "session_ended", why, self.info.end_reason)
        return self.info

    async def fork(self, **request: Unpack[params.ForkRequest]) -> list[AsyncSession]:
        """Starts copies of the session. Each is the caller's to delete, or to use as a scope."""
        forks = await self._client.fork_session(self.id, **request)
        first = models.Session(**{f.name: getattr(forks, f.name) for f in dataclasses.fields(models.Session)})
        return [AsyncSession(self._client, info) for info in (first, *forks.others)]

    async def exec(
        self, program: Program = None, /, *, idempotency_key: str | None = None, **request: Unpack[params.ExecRequest]
    ) -> models.ExecResult:
        """Runs a string in a shell, or a list as it is, and waits. A non-zero exit code is not an error."""
        return await self._client.exec(self.id, idempotency_key=idempotency_key, **_named(program), **request)

    async def start_process(
        self,
        program: Program = None,
        /,
        *,
        idempotency_key: str | None = None,
        **request: Unpack[params.ProcessRequest],
    ) -> models.Process:
        """Starts a command in the background."""
        return await self._client.start_process(self.id, idempotency_key=idempotency_key, **_named(program), **request)

    @opens
    async def exec_stream(
        self,
        program: Program = None,
        /,
        *,
        idempotency_key: str | None = None,
        **request: Unpack[params.ProcessRequest],
    ) -> AsyncStream:
        """Starts a command and follows its output from the first byte."""
        events = await self._client.exec_stream(self.id, idempotency_key=idempotency_key, **_named(program), **request)
        return await self._follow(events)

    @opens
    async def stream_code(
        self,
        code: str,
        *,
        language: Literal["python", "javascript", "bash"] | None = None,
        context_id: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncStream:
        """Starts a cell, as `run_code` does, and follows its output, results and exception."""
        events = await self._client.stream_code(
            self.id,
            code,
            language=language,
            context_id=context_id,
            env=env,
            timeout_seconds=timeout_seconds,
            idempotency_key=idempotency_key,
        )
        return await self._follow(events)

    @opens
    async def attach(self, process_id: str, *, offset: int = 0) -> AsyncStream:
        """Follows a command's output from offset on."""
        return await self._follow(await self._client.attach(self.id, process_id, offset=offset), offset)

    async def _follow(self, events: AsyncEvents[models.Event], offset: int = 0) -> AsyncStream:
        stream = AsyncStream(self._client, self.id, events, offset)
        await stream._start()
        return stream

    @opens
    async def terminal(
        self,
        command: str | None = None,
        *,
        rows: int | None = None,
        cols: int | None = None,
        user: str | None = None,
        cwd: str | None = None,
        process_id: str | None = None,
        offset: int | None = None,
    ) -> AsyncTerminal:
        """Opens a terminal on a command or a login shell.

        `process_id` instead joins a running command that has a `tty`, which outlives the connection.
        """
        socket = await self._client.terminal(
            self.id, command=command, rows=rows, cols=cols, user=user, cwd=cwd, process_id=process_id, offset=offset
        )
        terminal = AsyncTerminal(socket)
        try:
            await terminal._receive()
        finally:
            if not terminal.process_id:
                await terminal.aclose()
        return terminal

    @opens
    async def dial_port(self, port: int) -> AsyncPortConnection:
        """Connects to a port that the session's policy opens."""
        return AsyncPortConnection(await self._client.tunnel(self.id, port))
