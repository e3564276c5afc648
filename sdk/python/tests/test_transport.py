"""What a sound server never does, played by a scripted one on loopback."""

import asyncio
import http.server
import json
import pickle
import threading
import time
from datetime import datetime, timezone

import pytest

import bulkhead
from bulkhead._sync import bodies

EXIT = {"exit_code": 0, "timed_out": False, "oom_killed": False}
START = {"type": "start", "process_id": "prc_1"}


def reply(body, status=200, missing=0):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"HTTP/1.1 %d X\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data) + missing, data)


def lines(*events):
    return reply(b"".join(json.dumps(event).encode() + b"\n" for event in events), missing=1)


def problem(status, code, **more):
    return reply({"type": "", "title": "", "status": status, "code": code, "detail": "no", **more}, status)


class Script(http.server.BaseHTTPRequestHandler):
    """Plays the next reply, and hangs up. In a list, bytes are sent and a number is a pause."""

    def play(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        steps = self.server.replies.pop(0)
        for step in steps if isinstance(steps, list) else [steps]:
            (self.wfile.write if isinstance(step, bytes) else time.sleep)(step)

    do_GET = do_POST = do_PUT = do_DELETE = play


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Script) as server:
        server.url, server.requests, server.replies = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=[0.001], daemon=True).start()
        yield server
        server.shutdown()
        assert not server.replies


@pytest.fixture
def client(server):
    with bulkhead.Client(server.url, "key") as client:
        yield client


@pytest.fixture
def session(client):
    return bulkhead.Session(client, type("Info", (), {"id": "ses_1", "token": None, "state": "running"}))


def test_a_newer_servers_fields_and_values_are_tolerated(server, client):
    process = {"id": "p", "session_id": "s", "state": "dreaming", "pid": 1, "output_bytes": 0, "argv": None}
    server.replies = [
        reply({**process, "new": [], "exit": {**EXIT, "new": 1}, "started_at": "2030-01-02T03:04:05.1234567Z"})
    ]
    found = client.get_process("s", "p")
    assert (found.state, found.argv, found.exit.exit_code) == ("dreaming", [], 0)
    assert found.started_at == datetime(2030, 1, 2, 3, 4, 5, 123456, timezone.utc)


def test_a_create_is_tried_three_times_under_one_key(server, client):
    server.replies = [b"", reply(b"{", missing=9), b""]
    with pytest.raises(bulkhead.ConnectionFailedError):
        client.create_session()
    (key,) = {request.headers["Idempotency-Key"] for request in server.requests}
    assert key


def test_a_call_with_no_key_is_not_repeated(server, client):
    server.replies = [b""]
    with pytest.raises(bulkhead.ConnectionFailedError):
        client.signal("s", "p", "TERM")
    assert len(server.requests) == 1


def test_a_timeout_is_not_repeated(server):
    server.replies = [[5]]
    with bulkhead.Client(server.url, "key", timeout=0.3) as client, pytest.raises(bulkhead.ConnectionFailedError):
        client.get_me()
    assert len(server.requests) == 1


@pytest.mark.parametrize("answer", [reply(b"<html>", 502), reply(b"<html>"), reply([]), reply({}), reply(b"", 302)])
def test_a_reply_that_is_not_the_apis(server, client, answer):
    server.replies = [answer]
    with pytest.raises(bulkhead.ProtocolError):
        client.get_session("s")


def test_a_broken_download_is_not_a_shorter_file(server, session):
    server.replies = [reply(b"half", missing=4)]
    with pytest.raises(bulkhead.StreamBrokenError):
        session.files.read("file")


def test_a_stream_outlasts_a_lost_start_silence_and_a_missing_worker(server, session, monkeypatch):
    monkeypatch.setattr(bodies, "SILENCE", 0.3)
    server.replies = [
        lines(),
        [0.4, lines(START, {"type": "stdout", "data": "YQ==", "offset": 1}), 20],
        problem(503, "worker_unavailable", retryable=True),
        lines(START, {"type": "heartbeat"}, {"type": "novelty"}, {"type": "exit", "offset": 1, "exit": EXIT}),
    ]
    began = time.monotonic()
    assert [event.type for event in session.exec_stream("x")] == ["stdout", "novelty", "exit"]
    assert time.monotonic() - began < 20
    assert server.requests[0].headers["Idempotency-Key"] == server.requests[1].headers["Idempotency-Key"]
    assert server.requests[3].path == "/v1/sessions/ses_1/processes/prc_1/output?offset=1"


def test_resuming_stops_at_a_refusal(server, session):
    server.replies = [lines(START), problem(409, "session_ended", end_reason="killed")]
    with pytest.raises(bulkhead.KilledError) as raised:
        session.exec_stream("x").wait()
    assert pickle.loads(pickle.dumps(raised.value)).problem == raised.value.problem


def test_a_gap_is_an_error_that_has_the_exit(server, session):
    server.replies = [lines(START, {"type": "gap", "missing": 7, "offset": 7}, {"type": "exit", "exit": EXIT})]
    with pytest.raises(bulkhead.OutputGapError) as raised:
        session.attach("prc_1").wait()
    assert (raised.value.missing, raised.value.exit.exit_code) == (7, 0)


def test_following_events_resumes_at_the_last_cursor(server):
    record = {"index": 9, "time": "2030-01-02T03:04:05Z", "type": "t", "source": "s", "outcome": "o"}
    server.replies = [lines({"type": "heartbeat", "cursor": "8"}), lines({"type": "record", "record": record})]

    async def first():
        async with bulkhead.AsyncClient(server.url, "key") as client:
            async for found in client.follow_records():
                return found.index
        return None

    assert asyncio.run(first()) == 9
    assert server.requests[1].path.endswith("?cursor=8")


def test_signing_in_polls_until_a_person_decides(server):
    device = {"device_code": "d", "user_code": "CODE", "verification_uri_complete": "page", "expires_in": 60}
    begun, shown = reply({**device, "interval": 0}), []
    server.replies = [begun, reply({"error": "authorization_pending"}, 400), reply({"access_token": "token"})]
    assert bulkhead.Client.login(lambda *words: shown.extend(words), server.url) == "token"
    assert shown == ["page", "CODE"]
    server.replies = [begun, reply({"error": "access_denied"}, 400)]
    with pytest.raises(bulkhead.LoginError, match="access_denied"):
        bulkhead.Client.login(print, server.url)


def test_a_failed_cleanup_does_not_hide_the_scopes_error(server, session):
    server.replies = [problem(500, "internal")] * 4
    with pytest.warns(RuntimeWarning, match="ses_1"), pytest.raises(KeyError), session:
        raise KeyError
    with pytest.raises(bulkhead.APIError), session:
        pass


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda client: bulkhead.Client("localhost:7700", "key"), "not a server URL"),
        (lambda client: bulkhead.Client("", "key"), "BULKHEAD_URL"),
        (lambda client: client.with_token(""), "BULKHEAD_API_KEY"),
        (lambda client: client.with_token("a\nb"), "API key"),
        (lambda client: client.delete_session(""), "not a valid id"),
        (lambda client: client.delete_session(None), "not a valid id"),
        (lambda client: client.revoke_token("task", ".."), "not a valid token_id"),
        (lambda client: client.session(memory=1), "memory"),
        (lambda client: client.exec("s", stdin=b"x"), "no bytes"),
        (lambda client: client.write_file("s", "path", 7), "not int"),
    ],
)
def test_bad_input_is_named_and_never_sent(server, client, misuse, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        misuse(client)
    assert not server.requests
