# shellcheck shell=bash
# The bash kernel. kernel.go has the protocol.

# An interrupt returns from each function in turn, and last from the cell.
set -T
trap 'trap "((\${#BASH_SOURCE[@]})) && return 130" DEBUG' INT URG

while IFS= read -r -d '' _ <&3; do
  __restore=
  while IFS= read -r -d '' __pair <&3 && [[ $__pair ]]; do
    __name=${__pair%%=*}
    if [[ -v $__name ]]; then
      __restore+="export $__name=${!__name@Q};"
    else
      __restore+="unset ${__name@Q};"
    fi
    export "${__pair?}"
  done
  IFS= read -r -d '' __code <&3
  trap - DEBUG
  # shellcheck source=/dev/null
  source /dev/fd/9 9<<<"$__code" 3<&- 4>&-
  __status=$?
  trap - DEBUG
  eval "$__restore"
  ((__status == 0)) || printf '{"exception":{"name":"ExitStatus","value":"%d","traceback":"exit status %d"}}\n' "$__status" "$__status" >&4
  printf '%d\n' "$__status" >&4
done
