"""Runs the scenarios through the asynchronous client. The test derives the blocking runner from this file."""

import asyncio
import io
import json
import os
import secrets
import sys
import traceback
from pathlib import Path

import httpx

import bulkhead

KINDS = {
    bulkhead.DeniedError: "denied",
    bulkhead.ApprovalRequiredError: "pending",
    bulkhead.QuotaExceededError: "quota",
    bulkhead.KilledError: "killed",
}


async def refusal(call, *args, **kwargs):
    try:
        outcome = await call(*args, **kwargs)
    except bulkhead.APIError as error:
        return error
    raise AssertionError(f"it was not refused: {outcome}")


def seen(error):
    kinds = [name for kind, name in KINDS.items() if isinstance(error, kind)]
    return {"kind": "+".join(kinds) or "other", "code": error.code}


async def finish(stream):
    output = {"stdout": "", "stderr": ""}
    async for name, text in stream.text():
        output[name] += text
    return output


class Scenarios:
    """Each public method is the scenario of its name."""

    def __init__(self, client, session):
        self.client, self.session = client, session
        self.owner = client.with_token(os.environ["OWNER_TOKEN"])

    def _proxied(self, scenario):
        return bulkhead.AsyncClient(os.environ[f"PROXY_{scenario.upper()}"])

    async def exec(self):
        command = 'cat; echo "$WORD $PWD"; echo oops >&2; exit 3'
        result = await self.session.exec(command, stdin="in ", env={"WORD": "héllo"}, cwd="/tmp")
        return {
            "stdout": result.stdout,
            "stderr": result.stderr,
            "exit_code": result.exit_code,
            "argv_stdout": (await self.session.exec(["echo", "$HOME *"])).stdout,
            "timed_out": (await self.session.exec("sleep 60", timeout_seconds=0.1)).timed_out,
            "missing": seen(await refusal(self.session.exec, ["no-such-program"])),
        }

    async def stream_resume(self):
        async with self._proxied("stream_resume") as client:
            session = await client.open_session(self.session.id)
            stream = await session.exec_stream("printf 'naïve → 🙂 done'; printf oops >&2; exit 3")
            return {**await finish(stream), "exit_code": stream.exit.exit_code}

    async def attach(self):
        process, output = await self.session.start_process("printf 0123456789"), io.BytesIO()
        # An offset that the command has not reached yet is refused.
        await (await self.session.attach(process.id)).wait()
        async with self.session.attach(process.id, offset=4) as stream:
            await stream.wait(output)
        return {
            "stdout": output.getvalue().decode(),
            "state": (await self.session.get_process(process.id)).state,
            "result_stdout": (await self.session.get_result(process.id)).stdout,
        }

    async def retry_create(self):
        async with self._proxied("retry_create") as client, client.session(labels={"scenario": "retry"}) as session:
            labelled = [found async for found in self.client.list_sessions(label=["scenario=retry"])]
            return {"state": session.info.state, "sessions": len(labelled)}

    async def retry_exec(self):
        async with self._proxied("retry_exec") as client:
            session = await client.open_session(self.session.id)
            result = await session.exec("echo ran >>runs; cat runs")
        return {"stdout": result.stdout, "file": await self.session.files.read_text("runs")}

    async def stdin(self):
        stream = await self.session.exec_stream("tr a-z A-Z", stdin_open=True)
        await stream.write("one ")
        await stream.feed(io.BytesIO(b"two"))
        return {"stdout": (await finish(stream))["stdout"], "exit_code": stream.exit.exit_code}

    async def signal(self):
        stream = await self.session.exec_stream("sleep 60")
        await stream.signal("SIGTERM")
        return {"exit_code": (await stream.wait()).exit_code}

    async def terminal(self):
        command = 'stty size; read -r word; stty size; echo "got $word"; exit 7'
        async with self.session.terminal(command, rows=30, cols=100) as terminal:
            shown = b""
            while b"\n" not in shown and not terminal.exit:
                shown += await terminal.read()
            await terminal.resize(40, 120)
            await terminal.write("hi\n")
            shown += b"".join([output async for output in terminal])
        return {"lines": shown.decode().split("\r\n"), "exit_code": terminal.exit.exit_code}

    async def files(self):
        files, path = self.session.files, "f/a b&ü.bin"
        await files.write(path, b"\x00\xff\n\x80", mode=0o600)
        content, info = await files.read(path), await files.stat(path)
        await files.mkdir("f/sub")
        await files.move(path, "f/moved")
        names = [entry.name async for entry in files.list("f")]
        await files.remove("f", recursive=True)
        missing = seen(await refusal(files.read, "f/moved"))
        return {"hex": content.hex(), "size": info.size, "mode": info.mode, "names": names, "missing": missing}

    async def directories(self):
        up, down = Path(os.environ["SCRATCH"]) / "up", Path(os.environ["SCRATCH"]) / "down"
        (up / "bin").mkdir(parents=True)
        (up / "bin/run").write_text("#!/bin/sh\necho ran\n")
        (up / "bin/run").chmod(0o755)
        (up / "link").symlink_to("bin/run")
        await self.session.files.upload_dir(up, "tree")
        result = await self.session.exec("tree/link && echo new >tree/bin/made")
        await self.session.files.download_dir("tree", down)
        return {
            "stdout": result.stdout,
            "made": (down / "bin/made").read_text(),
            "mode": f"{(down / 'bin/run').stat().st_mode & 0o7777:04o}",
            "link": os.readlink(down / "link"),
        }

    async def watch(self):
        await self.session.files.mkdir("/tmp/watched")
        async with self.session.files.watch("/tmp/watched") as changes:
            await self.session.exec("mkdir /tmp/watched/new")
            change = await anext(changes)
        return {"type": change.type, "path": change.path}

    async def ports(self):
        session = self.session
        await session.files.write("www/page", "served")
        async with session.exec_stream("python3 -u -m http.server 8000 -b 127.0.0.1 -d www") as server:
            await anext(server)
        async with session.dial_port(8000) as connection:
            await connection.write(b"GET /page HTTP/1.0\r\n\r\n")
            await connection.close_write()
            reply = b"".join([data async for data in connection])
        link = await session.create_link(8000)
        headers = {"Host": httpx.URL(link.origin).netloc.decode(), "Bulkhead-Link-Token": link.token}
        async with httpx.AsyncClient() as http:
            linked = await http.get(os.environ["BULKHEAD_URL"] + "/page", headers=headers)
        before = [found async for found in session.list_links()]
        await self.client.delete_link(link.id)
        return {
            "tunnel_body": reply.partition(b"\r\n\r\n")[2].decode(),
            "link_body": linked.text,
            "links": [len(before), len([found async for found in session.list_links()])],
            "unopened": seen(await refusal(session.dial_port, 8001)),
        }

    async def paging(self):
        await self.session.exec("mkdir many; cd many; touch $(seq -w 450)")
        names = [entry.name async for entry in self.session.files.list("many")]
        return {"count": len(names), "first": names[0], "last": names[-1]}

    async def code(self):
        first, second, third = [await self.session.run_code(cell) for cell in ("x = 6 * 7; print(x)", "x + 1", "1 / 0")]
        return {
            "stdout": first.stdout,
            "text": second.text,
            "error": third.exception.name,
            "counted": third.execution_count - first.execution_count,
            "javascript": (await self.session.run_code("console.log(6 * 7)", language="javascript")).stdout,
        }

    async def code_contexts(self):
        session = self.session
        context = await session.create_context(language="python")
        await session.run_code("y = 5", context_id=context.id)
        kept = await session.run_code("y", context_id=context.id)
        await session.restart_context(context.id)
        forgotten = await session.run_code("y", context_id=context.id)
        listed = [context.id in [found.id async for found in session.list_contexts()]]
        await session.delete_context(context.id)
        listed.append(context.id in [found.id async for found in session.list_contexts()])
        return {"text": kept.text, "after_restart": forgotten.exception.name, "listed": listed}

    async def code_resume(self):
        async with self._proxied("code_resume") as client:
            session = await client.open_session(self.session.id)
            async with session.stream_code('print("naïve → done"); 6 * 7') as stream:
                events = [event async for event in stream]
        return {
            "stdout": b"".join(event.data for event in events if event.type == "stdout").decode(),
            "texts": [event.result.text for event in events if event.result],
        }

    async def pause_resume(self):
        async with self.client.session() as session:
            await session.files.write("note", "kept")
            return {
                "paused": (await session.pause()).state,
                "meanwhile": seen(await refusal(session.exec, "true")),
                "resumed": (await session.resume()).state,
                "note": await session.files.read_text("note"),
            }

    async def snapshot_fork(self):
        async with self.client.session() as session:
            await session.files.write("note", "first")
            snapshot = await session.create_snapshot()
            await session.files.write("note", "second")
            (copy,) = await session.fork(count=1)
            async with copy, self.client.session(snapshot=snapshot.id) as restored:
                notes = [await other.files.read_text("note") for other in (copy, restored)]
        changed = [file.path async for file in self.client.list_changed_files(snapshot.id)]
        await self.client.delete_snapshot(snapshot.id)
        noted = any(path.endswith("/note") for path in changed)
        return {"fork": notes[0], "from_snapshot": notes[1], "changes_have_note": noted}

    async def scope_exit(self):
        async with self.client.session() as normal:
            pass
        raised = None
        try:
            async with self.client.session() as failed:
                raise RuntimeError("boom")
        except RuntimeError as error:
            raised = str(error)
        return {
            "normal": (await normal.refresh()).end_reason,
            "failed": (await failed.refresh()).end_reason,
            "error": raised,
        }

    async def scope_quarantine(self):
        async with self.owner.session() as normal:
            kills = [await normal.kill(mode="quarantine")]
        raised = None
        try:
            async with self.owner.session() as failed:
                kills.append(await failed.kill(mode="quarantine"))
                raise RuntimeError("boom")
        except RuntimeError as error:
            raised = str(error)
        observed = {"normal": (await normal.refresh()).state, "failed": (await failed.refresh()).state, "error": raised}
        for kill in kills:
            await self.owner.lift_kill(kill.id, then="destroy")
        return observed

    async def denial(self):
        forbidden = await refusal(anext, self.client.list_tenants())
        async with self.client.session(policy="gated") as session:
            held = await refusal(session.exec, "echo guarded")
            await self.owner.deny(held.approval_id, reason="not today")
            refused = await refusal(session.exec, "echo guarded")
        return {"forbidden": seen(forbidden), "refused": seen(refused), "has_reason": "not today" in str(refused)}

    async def approval(self):
        holds = []

        async def approve(held):
            holds.append(held)
            await self.owner.approve(held.approval_id)

        async with self.client.session(policy="gated") as session, bulkhead.AsyncClient(on_hold=approve) as waiting:
            held = await refusal(session.exec, "echo guarded")
            approval = await self.owner.get_approval(held.approval_id)
            await self.owner.approve(approval.id)
            return {
                "held": seen(held),
                "summary": approval.action.summary,
                "decision": (await self.client.await_decision(approval.id)).state,
                "stdout": (await session.exec("echo guarded")).stdout,
                "waited_stdout": (await waiting.exec(session.id, command="echo guarded twice")).stdout,
                "holds": len(holds),
            }

    async def quota(self):
        small = self.client.with_token(os.environ["SMALL_KEY"])
        async with small.session():
            error = await refusal(small.session)
        return {
            "second": seen(error),
            "name": error.quota.name,
            "limit": error.quota.limit,
            "retryable": error.retryable,
        }

    async def kill(self):
        async with self.client.session(customer="doomed") as session, session.exec_stream("sleep 60") as stream:
            await self.owner.kill("customer", target="doomed", mode="destroy")
            observed = {
                "stream_kind": seen(await refusal(stream.wait))["kind"],
                "destroyed": seen(await refusal(session.exec, "true")),
                "latched": seen(await refusal(self.client.session, customer="doomed")),
            }
        async with self.client.session() as session:
            kill = await session.kill(mode="quarantine")
            observed["quarantined"] = seen(await refusal(session.exec, "true"))
            await self.owner.lift_kill(kill.id, then="destroy")
        return observed

    async def events(self):
        await self.session.exec("echo recorded")
        records = self.client.follow_records(session_id=self.session.id, type=["command.start"])
        record = await anext(records)
        await records.aclose()
        return {"type": record.type, "same_session": record.session_id == self.session.id}

    async def administration(self):
        owner, operator = self.owner, self.client.with_token(os.environ["OPERATOR_TOKEN"])
        await owner.put_policy("saved", "version: 1\ntier: development\n")
        policy = await owner.get_policy("saved")
        await owner.put_secret("token", value=secrets.token_hex(16), hosts=["api.example.test"])
        names = [secret.name async for secret in owner.list_secrets()]
        await owner.revoke_secret("token")

        key = await owner.create_key((await owner.create_account(name="robot")).id)
        robot = self.client.with_token(key.key)
        me = await robot.get_me()
        await owner.revoke_key(key.id)
        async with owner.get_usage_csv(by="customer") as usage:
            table = await usage.read()

        task = await self.client.create_task(purpose="sample")
        await self.client.end_task(task.id)
        tenant = await operator.create_tenant(name="py-" + secrets.token_hex(6))
        suspended = await operator.change_tenant(tenant.id, state="suspended")
        await operator.delete_tenant(tenant.id)
        return {
            "revision": policy.revision,
            "document": policy.document,
            "secrets": names,
            "me": me.name,
            "revoked": seen(await refusal(robot.get_me)),
            "csv": table.decode().partition(",")[0],
            "task": (await self.client.get_task(task.id)).state,
            "tenant": suspended.state,
        }


async def main():
    async with bulkhead.AsyncClient() as client, client.session(policy="open") as session:
        scenarios = Scenarios(client, session)
        for name in sys.argv[1:]:
            try:
                outcome = {"observed": await getattr(scenarios, name)()}
            except Exception:
                outcome = {"failure": traceback.format_exc()}
            print(json.dumps({"scenario": name, **outcome}), flush=True)


# The blocking form has already run by the time that it returns.
if pending := main():
    asyncio.run(pending)
