"""What the SDK raises. A bad argument is a ValueError or a TypeError instead."""

from http import HTTPStatus

from . import models


class BulkheadError(Exception):
    """The base of all the others."""


class APIError(BulkheadError):
    """A refusal by the API. `problem` is the whole document."""

    def __init__(self, problem: models.Problem) -> None:
        super().__init__(problem)
        self.problem = problem
        self.code = problem.code
        self.status = problem.status
        self.retryable = problem.retryable

    def __str__(self) -> str:
        return f"{self.problem.detail} ({self.code})"


class DeniedError(APIError):
    """A role, a policy, a release gate or an approver said no."""


class ApprovalRequiredError(APIError):
    """A gate holds the call. The same call succeeds once a person has approved it."""

    @property
    def approval_id(self) -> str:
        return self.problem.approval_id or ""

    @property
    def approval_url(self) -> str:
        return self.problem.approval_url or ""


class QuotaExceededError(APIError):
    """A quota or a budget has no room for the call."""

    @property
    def quota(self) -> models.QuotaExcess | None:
        return self.problem.quota


class KilledError(APIError):
    """A kill has destroyed or quarantined the session, or its latch refuses the call."""


class SessionEndedError(APIError):
    """The session has ended, other than by a kill. `problem.end_reason` says why."""


class NotFoundError(APIError):
    """There is no such resource, process or file."""


class ConnectionFailedError(BulkheadError):
    """No reply came, so the call may or may not have taken effect."""


class StreamBrokenError(BulkheadError):
    """A stream or a transfer stopped before its end. A command may well be running still."""


class ProtocolError(BulkheadError):
    """The reply is not one of the API's. It may be a proxy's."""


class OutputGapError(BulkheadError):
    """The command has exited, but part of its output was dropped while nobody was attached."""

    def __init__(self, missing: int, exit: models.Exit) -> None:
        super().__init__(missing, exit)
        self.missing, self.exit = missing, exit

    def __str__(self) -> str:
        return f"{self.missing} bytes of the output are no longer kept"


class ArchiveError(BulkheadError):
    """An archive is malformed or too large, or tries to leave its target."""


class LoginError(BulkheadError):
    """A sign-in was refused, or nobody confirmed it in time."""


_BY_CODE: dict[str, type[APIError]] = {
    "forbidden": DeniedError,
    "approval_denied": DeniedError,
    "tenant_suspended": DeniedError,
    "not_assured": DeniedError,
    "approval_required": ApprovalRequiredError,
    "quota_exceeded": QuotaExceededError,
    "killed": KilledError,
    "session_quarantined": KilledError,
    "session_ended": SessionEndedError,
    "not_found": NotFoundError,
    "process_not_found": NotFoundError,
    "context_not_found": NotFoundError,
    "file_not_found": NotFoundError,
}


def error_for(problem: models.Problem) -> APIError:
    if problem.code == "session_ended" and problem.end_reason == "killed":
        return KilledError(problem)
    return _BY_CODE.get(problem.code, APIError)(problem)


def own_error(status: int, code: str, detail: str, end_reason: str | None = None) -> APIError:
    """The error for a failure that the API reports as a state, with no problem document."""
    title = HTTPStatus(status).phrase
    return error_for(
        models.Problem(type="about:blank", title=title, status=status, code=code, detail=detail, end_reason=end_reason)
    )
