"""Derives a blocking module from an asynchronous one.

What cannot be derived by dropping and renaming words is in the two `_runtime.py` files.
"""

import io
import re
import tokenize

RENAMED = {
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__anext__": "__next__",
    "aclose": "close",
    "aiter_bytes": "iter_bytes",
    "anext": "next",
    "aread": "read",
    "StopAsyncIteration": "StopIteration",
}


def derive(source: str) -> str:
    lines = source.splitlines(keepends=True)
    # Backwards, so that an edit leaves the positions of those still to come as they are.
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(source).readline))):
        if token.type != tokenize.NAME:
            continue
        row, start, end = token.start[0] - 1, token.start[1], token.end[1]
        if token.string in ("async", "await"):
            word, end = "", end + 1
        else:
            word = RENAMED.get(token.string) or re.sub("^Async(?=[A-Z])", "", token.string)
        lines[row] = lines[row][:start] + word + lines[row][end:]
    return "".join(lines)
