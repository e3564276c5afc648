# shellcheck shell=bash
# Shared by the build scripts.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${BULKHEAD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bulkhead}
# dist.sh builds somewhere else, and for other architectures.
BIN=${BULKHEAD_BIN:-$ROOT/bin}
RUNTIME=$BIN/runtime
export ROOT CACHE BIN RUNTIME
export GOTOOLCHAIN=auto # as in the Makefile
export PATH=$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# c_compiler prints the name of the one for Go's target.
c_compiler() {
  case $(go env GOARCH) in
    "$(go env GOHOSTARCH)") echo gcc ;;
    arm64) echo aarch64-linux-gnu-gcc ;;
    amd64) echo x86_64-linux-gnu-gcc ;;
    *) die "gVisor runs only on amd64 and arm64" ;;
  esac
}

# slow LABEL CMD... runs a long step with a line of progress every ten seconds,
# and shows its output only if it fails.
slow() {
  local label=$1 log pid start=$SECONDS next=10
  shift
  log=$(mktemp)
  say "$label"
  "$@" >"$log" 2>&1 &
  pid=$!
  # shellcheck disable=SC2064 # the pid is wanted as it is now
  trap "kill $pid 2>/dev/null; exit 130" INT TERM
  while kill -0 "$pid" 2>/dev/null; do
    sleep 0.2
    if ((SECONDS - start >= next)); then
      printf '    %3ds  %s\n' "$next" "$(tail -n 1 "$log" | cut -c1-90)" >&2
      next=$((next + 10))
    fi
  done
  trap - INT TERM
  if ! wait "$pid"; then
    tail -n 40 "$log" >&2
    rm -f "$log"
    return 1
  fi
  rm -f "$log"
}

# cached NAME BUILDER prints the cache directory NAME, calling `BUILDER DIR` to
# fill it first if need be. A build that is interrupted leaves no entry.
cached() {
  local dir=$CACHE/$1
  mkdir -p "$CACHE"
  (
    set -e
    flock 9
    [ -d "$dir" ] && exit
    rm -rf "$dir.partial"
    mkdir "$dir.partial"
    "$2" "$dir.partial" >&2 9>&-
    mv "$dir.partial" "$dir"
  ) 9>"$dir.lock"
  echo "$dir"
}

# go_tool MODULE/PACKAGE@VERSION prints the path of that program, built once.
go_tool() {
  local package=$1 name dir
  name=$(basename "${package%@*}")
  # shellcheck disable=SC2317 # called by cached
  install_tool() { slow "Building $name ${package#*@}" env GOBIN="$1" go install -v "$package"; }
  dir=$(cached "$name-${package#*@}" install_tool)
  echo "$dir/$name"
}

# conda_tool PACKAGE=VERSION PROGRAM... links those programs of a conda-forge package into bin/tools.
# Packages that are named together, with spaces between, share an environment.
conda_tool() {
  local package=$1 packages dir program
  read -ra packages <<<"$package"
  shift
  # shellcheck disable=SC2317 # called by cached
  install_package() {
    have micromamba || die "the tests need micromamba on the PATH, to install $package from conda-forge"
    slow "Installing $package" micromamba create -y -q --root-prefix "$CACHE/mamba" -p "$1/env" --override-channels -c conda-forge "${packages[@]}"
  }
  dir=$(cached "${package//[= ]/-}" install_package)
  mkdir -p "$ROOT/bin/tools"
  for program; do ln -sf "$dir/env/bin/$program" "$ROOT/bin/tools/$program"; done
}

shopt -s inherit_errexit
