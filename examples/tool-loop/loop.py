"""Has a model total a table in a sandbox, with one tool and no framework. Usage: loop.py SALES.csv TOTAL.txt"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import httpx

import bulkhead

TASK = "Total the figures in sales.csv, and save that number in total.txt."
MAX_TURNS, MAX_OUTPUT = 10, 8000
TOOL = {
    "name": "run_command",
    "description": "Run a bash command in a Linux sandbox, whose files last from call to call.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def run_tool(session: bulkhead.Session, arguments: str) -> str:
    """What the model can act on is its result. A kill or a spent quota ends the loop instead."""
    try:
        command = json.loads(arguments)["command"]
    except (ValueError, KeyError, TypeError):
        return "The arguments must be a JSON object with a command."
    print("$", command)
    try:
        result = session.exec(str(command), timeout_seconds=60)
    except (bulkhead.DeniedError, bulkhead.ApprovalRequiredError) as refusal:
        return f"Refused: {refusal}"
    return f"{(result.stdout + result.stderr)[-MAX_OUTPUT:]}\n[Exit code {result.exit_code}]"


def converse(model: httpx.Client, session: bulkhead.Session) -> str:
    messages: list[dict[str, Any]] = [{"role": "user", "content": TASK}]
    request = {"model": os.environ["OPENAI_MODEL"], "tools": [{"type": "function", "function": TOOL}]}
    for _ in range(MAX_TURNS):
        reply = model.post("chat/completions", json={**request, "messages": messages})
        if not reply.is_success:
            sys.exit(f"the model answered {reply.status_code}: {reply.text}")
        message = reply.json()["choices"][0]["message"]
        if not message.get("tool_calls"):
            return str(message["content"])
        messages.append(message)
        for call in message["tool_calls"]:
            result = run_tool(session, call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"the model had no answer after {MAX_TURNS} turns")


def main(sales: str, total: str) -> None:
    # The model's key stays in this process. The sandbox never sees it.
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    with (
        httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], headers=headers, timeout=120) as model,
        bulkhead.Client() as client,
        client.session(purpose="total the sales") as session,
    ):
        session.files.write("sales.csv", Path(sales).read_bytes())
        print(converse(model, session))
        Path(total).write_bytes(session.files.read("total.txt"))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
