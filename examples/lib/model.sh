# shellcheck shell=bash
# Adds the scripted model, and a table for it to work on, to a throwaway deployment.
# shellcheck source=examples/lib/dev.sh
. "$(dirname "${BASH_SOURCE[0]}")/dev.sh"

# The tests' own Python, where there is one, has all that the SDK needs.
python=${PYTHON:-$(command -v "$root/bin/tools/python" || echo python3)}

# start_model SCRIPT overrides the caller's variables, so that no real model or key is used.
start_model() {
  "$python" -B "$root/examples/lib/model.py" "$dir/model.url" 2>"$dir/log" &
  started+=($!)
  await "$dir/model.url"
  OPENAI_BASE_URL=$(<"$dir/model.url")
  export OPENAI_BASE_URL OPENAI_API_KEY=unused OPENAI_MODEL=$1 no_proxy=127.0.0.1
}

# write_sales FILE prints its total. The figures are random, so only code that ran can find that.
write_sales() {
  local region amount total=0
  echo region,revenue >"$1"
  for region in north east south west; do
    amount=$((RANDOM + 1))
    echo "$region,$amount" >>"$1"
    total=$((total + amount))
  done
  echo "$total"
}
