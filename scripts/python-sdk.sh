#!/usr/bin/env bash
# Rewrites the generated part of the Python SDK. With --check, fails if that is stale.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

[ -x "$ROOT/bin/tools/python" ] || "$ROOT/scripts/prerequisites.sh" test
cd "$ROOT/sdk/python"
"$ROOT/bin/tools/python" -B -m generate --ruff "$ROOT/bin/tools/ruff" "$@"
