"""What the shared scenarios leave out, against the real server that e2e/sdks_python_test.go provides."""

import asyncio
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import httpx
import pytest

import bulkhead


@pytest.fixture(scope="module")
def owner():
    with bulkhead.Client(token=os.environ["OWNER_TOKEN"]) as client:
        yield client


@pytest.fixture(scope="module")
def session(owner):
    with owner.session(allow=["port:8000"]) as session:
        yield session


def test_the_package_is_the_installed_one_and_is_typed():
    package = Path(bulkhead.__file__).parent
    assert (package.parent.name, (package / "py.typed").exists()) == ("site-packages", True)


def test_each_operation_of_the_server_is_a_method():
    paths = httpx.get(os.environ["BULKHEAD_URL"] + "/openapi.json").json()["paths"]
    names = {operation["operationId"].replace("-", "_") for path in paths.values() for operation in path.values()}
    assert {"exec"} < names <= set(dir(bulkhead.Client)) & set(dir(bulkhead.AsyncClient))


def test_a_token_stays_out_of_logs(session):
    assert session.token
    assert session.token not in repr(session.info)


@pytest.mark.parametrize("by", ["task", "scope"])
def test_a_cancelled_scope_deletes_its_session(owner, by):
    async def work(client, started):
        with anyio.CancelScope() as scope:
            async with client.session() as session, session.exec_stream("sleep 60") as stream:
                started.set_result((session.id, scope))
                await stream.wait()

    async def main():
        async with bulkhead.AsyncClient() as client:
            task = asyncio.create_task(work(client, started := asyncio.Future()))
            id, scope = await asyncio.wait_for(started, 60)
            (task if by == "task" else scope).cancel()
            await asyncio.wait([task])
            return id

    assert owner.get_session(asyncio.run(main())).end_reason == "deleted"


def test_an_owners_scope_leaves_a_quarantined_session(owner):
    with owner.session() as session:
        kill = owner.kill_session(session.id, mode="quarantine")
    assert session.refresh().state == "quarantined"
    owner.lift_kill(kill.id, then="destroy")


def test_a_queued_session_is_awaited(owner):
    owner.set_quota("customer", "queuer", {"max_sessions": 1})
    with ThreadPoolExecutor() as threads:
        with owner.session(customer="queuer"):
            queued = bulkhead.Session(owner, owner.create_session(customer="queuer", queue_seconds=60))
            dropped = bulkhead.Session(owner, owner.create_session(customer="queuer", queue_seconds=60))
            assert queued.info.state == "queued"
            waiting = threads.submit(queued.await_start)
            dropped.delete()
            with pytest.raises(bulkhead.SessionEndedError, match="did not start: deleted"):
                dropped.await_start()
        with queued:
            assert waiting.result().state == "running"


def test_large_content_streams_both_ways(session, tmp_path):
    data = os.urandom(3 << 20)

    async def pieces():
        yield data[:5]
        yield data[5:]

    async def upload():
        async with bulkhead.AsyncClient(token=os.environ["OWNER_TOKEN"]) as client:
            await client.write_file(session.id, "large/async", pieces())

    asyncio.run(upload())
    session.files.write("large/file", io.BytesIO(data))
    assert session.files.read("large/async") == session.files.read("large/file") == data
    with pytest.raises(bulkhead.ArchiveError, match="more than 1000 bytes"):
        session.files.download_dir("large", tmp_path, max_bytes=1000)
    with pytest.raises(NotADirectoryError):
        session.files.upload_dir(tmp_path / "absent", "absent")


def test_a_port_is_written_and_read_at_once(session):
    data = os.urandom(3 << 20)
    echo = """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("listening")
connection = listener.accept()[0]
while data := connection.recv(65536):
    connection.sendall(data)
"""
    with session.exec_stream(["python3", "-uc", echo]) as server:
        next(server)
    with ThreadPoolExecutor() as threads, session.dial_port(8000) as connection:
        echoed = threads.submit(b"".join, connection)
        connection.write(data)
        connection.close_write()
        assert echoed.result(60) == data


def test_a_cells_rich_result(session):
    cell = "class Picture:\n    def _repr_png_(self): return b'\\x89PNG\\xff'\nPicture()"
    assert [result.png for result in session.run_code(cell).results] == [b"\x89PNG\xff"]
    assert session.run_code("x = 1").text is None


def test_a_build_gives_its_template_or_its_failure(owner):
    log = []
    assert owner.build_template(template="made", dockerfile="FROM base\nENV A=b", log=log.append).name == "made"
    assert "ENV" in "".join(log)
    with pytest.raises(bulkhead.APIError) as raised:
        owner.build_template(template="broken", dockerfile="FROM base\nRUN false")
    assert raised.value.code == "build_failed"


def test_an_assurance_run_is_awaited(owner):
    states = []
    run = owner.start_run(policy="default")
    owner.cancel_run(run.id)
    assert owner.await_run(run.id, lambda seen: states.append(seen.state)).state == states[-1] != "running"
