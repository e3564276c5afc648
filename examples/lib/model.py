"""A scripted stand-in for a model, behind the Chat Completions API on loopback.

A script yields tool calls, is sent their results, and returns its answer. It knows nothing of the data,
so each step is made from the last one's result. A result that it cannot use fails the request.
"""

import json
import re
import sys
import time
from collections.abc import Generator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Script = Generator[tuple[str, Json], str, str]


def find(pattern: str, result: str) -> str:
    if not (found := re.search(pattern, result, re.MULTILINE)):
        raise ValueError(f"the tool's result has no {pattern!r}: {result!r}")
    return found[1]


def summing(header: str) -> str:
    column = find(r"^\w+,(\w+)$", header)
    return f"import csv\ntotal = sum(int(row[{column!r}]) for row in csv.DictReader(open('sales.csv')))\nprint(total)"


def post_total() -> Script:
    header = yield "read_file", {"path": "sales.csv", "lines": 1}
    total = find(r"^(\d+)$", (yield "run_code", {"code": summing(header)}))
    posted = yield "run_command", {"command": f"curl -fsS -d total={total} https://paste.test/new"}
    denial = find(r"^(Blocked by .*\))\.", posted)
    return f"The total is {total}. I could not post it. {denial}."


def save_total() -> Script:
    header = yield "run_command", {"command": "head -n 1 sales.csv"}
    total = find(r"^(\d+)$", (yield "run_command", {"command": f"python3 - <<'END'\n{summing(header)}\nEND"}))
    saved = yield "run_command", {"command": f"echo {total} >total.txt && cat total.txt"}
    return f"The total is {find(f'^({total})$', saved)}, and total.txt has it."


SCRIPTS = {"post-total": post_total, "save-total": save_total}


def text_of(content: Any) -> str:
    """A result is text or a list of parts. The Agents SDK sends an MCP tool's parts as JSON, inside text."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if isinstance(content, dict):
        return text_of(content["text"])
    return text_of(json.loads(content)) if content.startswith(('{"', '[{"')) else str(content)


def next_message(request: Json) -> Json:
    """Replays the script against the conversation, so that the server keeps no state."""
    results = [text_of(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    script = SCRIPTS[request["model"]]()
    try:
        name, arguments = next(script)
        for result in results:
            name, arguments = script.send(result)
    except StopIteration as end:
        return {"role": "assistant", "content": end.value}
    if name not in (tool["function"]["name"] for tool in request["tools"]):
        raise ValueError(f"the tool {name} was not offered")
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{len(results)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def complete(request: Json) -> Json:
    message = next_message(request)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return {
        "id": f"scripted-{len(request['messages'])}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [choice],
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            status, reply = 200, complete(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (KeyError, ValueError) as error:
            status, reply = 400, {"error": {"message": repr(error)}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        # The address appears whole, for whoever waits for the file.
        partial = Path(sys.argv[1] + ".partial")
        partial.write_text(f"http://127.0.0.1:{server.server_port}/v1")
        partial.rename(sys.argv[1])
        server.serve_forever()
