#!/usr/bin/env bash
# Formats the console's templates and generates their Go. With --check, fails if that changed anything.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

cd "$ROOT/ui"
templ=$(go_tool "github.com/a-h/templ/cmd/templ@$(go list -m -f '{{.Version}}' github.com/a-h/templ)")
before=$(cat ./*.templ ./*.go | cksum)
"$templ" fmt -log-level error .
"$templ" generate -log-level error -include-version=false
[ "${1:-}" != --check ] || [ "$before" = "$(cat ./*.templ ./*.go | cksum)" ] || die "the console's templates had changed; commit what was just written"
