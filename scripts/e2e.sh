#!/usr/bin/env bash
# Runs the end-to-end tests whose names match a pattern, or all of them. They spend much
# of their time waiting, so processes that each have a deployment take them from one queue.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

shards=${BULKHEAD_E2E_SHARDS:-3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$ROOT/e2e"
go test -race -c -o "$work/e2e.test" .
mapfile -t tests < <(sed -n 's/^func \(Test[A-Za-z0-9_]*\)(t \*testing.T).*/\1/p' ./*_test.go | grep -E "${1:-.}")
[ ${#tests[@]} -gt 0 ] || die "no test matches ${1:-}"

mkdir "$work/queue"
for i in "${!tests[@]}"; do touch "$work/queue/$((1000 + i)).${tests[i]}"; done

running=()
for ((shard = 0; shard < shards && shard < ${#tests[@]}; shard++)); do
  # sudo resets the PATH, where the tests look for node and Chromium.
  as_root env "PATH=$PATH:/usr/sbin:/sbin" "$work/e2e.test" -test.v -test.timeout 10m -queue "$work/queue" >"$work/$shard.log" 2>&1 &
  running+=($!)
done
failed=()
for shard in "${!running[@]}"; do
  wait "${running[shard]}" || failed+=("$work/$shard.log")
done
# Failures come last, since the end of a log is what gets read.
grep -h '^--- PASS' "$work"/*.log || true
if [ ${#failed[@]} -gt 0 ]; then
  grep -hv -e '^=== ' -e '^PASS$' -e '^ *--- PASS' "${failed[@]}"
  die "failed: $(grep -hE -e '^--- FAIL' -e '^(panic|e2e):' "${failed[@]}" | paste -sd ' ')"
fi
rmdir "$work/queue" || die "some tests were not run"
