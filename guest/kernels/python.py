"""The Python kernel. kernel.go has the protocol. It needs only the standard library."""

from __future__ import annotations

import ast
import base64
import builtins
import functools
import importlib.machinery
import importlib.util
import io
import json
import linecache
import os
import re
import signal
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

TABLE_ROWS = 1000
CO_COROUTINE = 0x80
FORMATS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "svg": "image/svg+xml",
    "latex": "text/latex",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "json": "application/json",
}
SHELL_LINE = re.compile(r"^([ \t]*)(?:!|%(?=pip ))(.*)|^([ \t]*)%matplotlib\b.*")
IPYTHON_LINE = re.compile(r"^[ \t]*[%?]|=[ \t]*[%!]|\?$")

replies = os.fdopen(4, "wb")
running = False


def reply(message: object) -> None:
    # An interrupt must not leave half a line.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        replies.write(json.dumps(message).encode() + b"\n")
        replies.flush()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def is_a(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def ask(value: object, method: str) -> Any:
    """Calls one of the methods by which objects show themselves in notebooks."""
    try:
        shown = getattr(value, method)() if hasattr(type(value), method) else None
    except Exception:
        return None
    return shown[0] if isinstance(shown, tuple) else shown


def as_json(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        return None


def as_table(frame: Any) -> dict[str, Any]:
    head = frame.head(TABLE_ROWS)
    if not is_a(head.index, "pandas", "RangeIndex"):
        head = head.reset_index(allow_duplicates=True)
    rows = json.loads(head.to_json(orient="values", date_format="iso", default_handler=str))
    return {"columns": [str(name) for name in head.columns], "rows": rows, "total_rows": len(frame)}


def describe(value: Any) -> dict[str, Any]:
    bundle = ask(value, "_repr_mimebundle_")
    result: dict[str, Any] = {}
    for name, media_type in FORMATS.items():
        shown = bundle.get(media_type) if isinstance(bundle, dict) else None
        shown = ask(value, f"_repr_{name}_") if shown is None else shown
        if name == "json":
            shown = as_json(value if shown is None and isinstance(value, (dict, list)) else shown)
        elif isinstance(shown, bytes):
            shown = (
                base64.b64encode(shown).decode() if name in ("png", "jpeg", "pdf") else shown.decode(errors="replace")
            )
        elif not isinstance(shown, str):
            continue
        if shown is not None:
            result[name] = shown
    if is_a(value, "pandas", "DataFrame"):
        result["table"] = as_table(value)
    elif is_a(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        value.savefig(picture, format="png", bbox_inches="tight")
        result["png"] = base64.b64encode(picture.getvalue()).decode()
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
    return {**result, "text": repr(value)}


def display(*values: object, **_: object) -> None:
    for value in values:
        reply({"result": describe(value)})


def show_figures(*_: object, **__: object) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            display(*[pyplot.figure(number) for number in pyplot.get_fignums()])
        finally:
            pyplot.close("all")


class Patcher:
    """Points the libraries that show things at this kernel, once they are imported."""

    patches: dict[str, tuple[str, Callable[..., None]]] = {  # noqa: RUF012
        "matplotlib.pyplot": ("show", show_figures),
        "IPython.display": ("display", display),
    }

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self.patches else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: types.ModuleType) -> None:
                load(module)
                setattr(module, *self.patches[name])

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


@functools.cache
def ipython() -> Any:
    """Jupyter's shell, over the cells' own variables. It takes a second to load, so only its syntax does that."""
    config = importlib.import_module("traitlets.config").Config({"HistoryManager": {"enabled": False}})
    shell = importlib.import_module("IPython").InteractiveShell.instance(
        user_module=sys.modules["__main__"], config=config, colors="NoColor"
    )
    vars(builtins)["display"] = display  # the shell has put its own there
    return shell


def parse(code: str, filename: str) -> ast.Module:
    """Takes `!pip install x` for the shell, and other magics for IPython, but only where a line is no Python."""
    lines = code.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), filename)
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            if not (line := SHELL_LINE.match(lines[at])):
                if IPYTHON_LINE.search(lines[at]) and importlib.util.find_spec("IPython"):
                    plain: str = ipython().transform_cell("\n".join(lines))
                    return ast.parse(plain, filename)
                raise
            lines[at] = (
                f"{line[3]}pass"
                if line[2] is None
                else f"{line[1]}_exit_code = __import__('subprocess').call({line[2]!r}, shell=True)"
            )


class Interpreter:
    def __init__(self) -> None:
        # A module of their own lets what cells define be pickled.
        self.kernel, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        self.variables = vars(sys.modules["__main__"])
        self.loop: Any = None

    def evaluate(self, tree: ast.Module | ast.Expression, filename: str) -> object:
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        compiled = compile(tree, filename, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(compiled, self.variables)
        if not compiled.co_flags & CO_COROUTINE:
            return value
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def run(self, code: str, filename: str) -> None:
        linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
        tree = parse(code, filename)
        last = tree.body[-1] if tree.body and not code.rstrip().endswith(";") else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        self.evaluate(tree, filename)
        if isinstance(last, ast.Expr) and (value := self.evaluate(ast.Expression(last.value), filename)) is not None:
            self.variables["_"] = value
            reply({"result": {**describe(value), "main": True}})
        show_figures()


def report(error: BaseException) -> None:
    summary = traceback.TracebackException.from_exception(error)
    ours = report.__code__.co_filename
    first = next(
        (i for i, frame in enumerate(summary.stack) if frame.filename.startswith("<cell ")), len(summary.stack)
    )
    summary.stack[:] = [frame for frame in summary.stack[first:] if frame.filename != ours]
    reply({"exception": {"name": type(error).__name__, "value": str(summary), "traceback": "".join(summary.format())}})


def on_interrupt(*_: object) -> None:
    if running:
        raise KeyboardInterrupt


def read_fields() -> Iterator[str]:
    rest = b""
    while chunk := os.read(3, 1 << 16):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from (field.decode() for field in whole)


def main() -> None:
    global running
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGINT, on_interrupt)
    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.meta_path.insert(0, Patcher())
    vars(builtins)["display"] = display
    interpreter, pid, fields = Interpreter(), os.getpid(), read_fields()
    for number in fields:
        env = dict(pair.split("=", 1) for pair in iter(fields.__next__, ""))
        code, before, failure = next(fields), {name: os.environ.get(name) for name in env}, None
        os.environ.update(env)
        try:
            try:
                running = True
                interpreter.run(code, f"<cell {number}>")
            finally:
                running = False
        except BaseException as error:
            failure = error
        if os.getpid() != pid:
            os._exit(0)  # the cell forked
        if failure is not None:
            report(failure)
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        reply(0 if failure is None else 130 if isinstance(failure, KeyboardInterrupt) else 1)


main()
