#!/usr/bin/env bash
# Runs each fuzzer whose name matches a pattern, or every one, for FUZZTIME. `make test` runs only their seeds.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

cd "$ROOT"
status=0
while IFS=: read -r file name; do
  say "${file%/*}: $name"
  go test "./${file%/*}" -run NONE -fuzz "^$name\$" -fuzztime "${FUZZTIME:-30s}" -fuzzminimizetime 5s | grep -v '^fuzz: ' || status=1
done < <(git grep --untracked -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | sed 's/func //' | grep -E "${1:-.}")
exit $status
