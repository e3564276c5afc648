# shellcheck shell=bash
# A throwaway deployment, and a directory for it in $dir. Both go when the example exits.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
bin=$root # in a package
if [ ! -x "$bin/bulkhead" ]; then
  bin=$root/bin
  [[ -x $bin/bulkhead && -e $bin/runtime/base.oci.tar ]] || make -C "$root" build
fi
PATH=$bin:$PATH
as_root=()
[ "$(id -u)" = 0 ] || { sudo -v; as_root=(sudo); }

dir=$(mktemp -d /var/tmp/bulkhead-example.XXXXXX)
started=()
clean_up() {
  # A machine without procps has only the shell's kill.
  [ ${#started[@]} = 0 ] || "${as_root[@]}" sh -c 'kill "$@"' - "${started[@]}" 2>/dev/null || true
  wait
  "${as_root[@]}" rm -rf "$dir"
}
trap clean_up EXIT

await() { # FILE, which the process that was started last is to write
  until [ -e "$1" ]; do
    [ -e "/proc/$!" ] || { cat "$dir/log" >&2; exit 1; }
    sleep 0.1
  done
}
say() { printf '\n== %s\n' "$*"; }
expect() { # TEXT..., which must all be in what is piped in
  local shown text
  shown=$(cat)
  printf '%s\n' "$shown"
  for text; do
    [[ $shown == *"$text"* ]] || { echo "expected: $text" >&2; exit 1; }
  done
}

# start_dev exports the deployment's address and credentials. It takes $dir/config.yaml, if there is one.
start_dev() {
  touch "$dir/config.yaml"
  "${as_root[@]}" "$bin/bulkhead" dev --data-dir "$dir/data" --config "$dir/config.yaml" --listen 127.0.0.1:0 >"$dir/log" 2>&1 &
  started+=($!)
  await "$dir/data/dev.env"
  set -a
  # shellcheck disable=SC1091 # dev has just written it
  . "$dir/data/dev.env"
  set +a
  unset BULKHEAD_TENANT
}
