"""The client for Bulkhead, a self-hosted sandbox service for AI agents."""

from . import models, params
from ._async.bodies import AsyncDownload, AsyncEvents
from ._async.client import AsyncClient
from ._async.files import AsyncFiles, AsyncWatcher
from ._async.port import AsyncPortConnection
from ._async.session import AsyncSession
from ._async.stream import AsyncStream
from ._async.terminal import AsyncTerminal
from ._async.websocket import AsyncWebSocket
from ._sync.bodies import Download, Events
from ._sync.client import Client
from ._sync.files import Files, Watcher
from ._sync.port import PortConnection
from ._sync.session import Session
from ._sync.stream import Stream
from ._sync.terminal import Terminal
from ._sync.websocket import WebSocket
from .errors import (
    APIError,
    ApprovalRequiredError,
    ArchiveError,
    BulkheadError,
    ConnectionFailedError,
    DeniedError,
    KilledError,
    LoginError,
    NotFoundError,
    OutputGapError,
    ProtocolError,
    QuotaExceededError,
    SessionEndedError,
    StreamBrokenError,
)

__version__ = "0.1.0"

__all__ = [
    "APIError",
    "ApprovalRequiredError",
    "ArchiveError",
    "AsyncClient",
    "AsyncDownload",
    "AsyncEvents",
    "AsyncFiles",
    "AsyncPortConnection",
    "AsyncSession",
    "AsyncStream",
    "AsyncTerminal",
    "AsyncWatcher",
    "AsyncWebSocket",
    "BulkheadError",
    "Client",
    "ConnectionFailedError",
    "DeniedError",
    "Download",
    "Events",
    "Files",
    "KilledError",
    "LoginError",
    "NotFoundError",
    "OutputGapError",
    "PortConnection",
    "ProtocolError",
    "QuotaExceededError",
    "Session",
    "SessionEndedError",
    "Stream",
    "StreamBrokenError",
    "Terminal",
    "Watcher",
    "WebSocket",
    "models",
    "params",
]
