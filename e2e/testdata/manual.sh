# shellcheck shell=bash disable=SC2034 # the pages use these variables
# What the examples on a page of the manual take for granted. It is sourced before them, in an empty directory.
set -eo pipefail
program=$(command -v bulkhead)
export BULKHEAD_API_KEY=$BULKHEAD_ADMIN_TOKEN NODE_OPTIONS="--require $REPOSITORY/e2e/testdata/clients/loopback.cjs"
examples=$REPOSITORY/examples

# Each page has a tenant of its own, but for those that read dev.env.
export BULKHEAD_TENANT=dev
if [[ $PAGE != @(api|e2b) ]]; then
  bulkhead invitation accept "$(bulkhead tenant new "$PAGE" --json | jq -r .owner_invitation)" >/dev/null
  BULKHEAD_TENANT=$PAGE
fi
[[ $PAGE != @(cli|pools|quotas) ]] || bulkhead tenant new acme >/dev/null
trap '"$program" tenant rm acme --yes &>/dev/null || true' EXIT

# A command that goes on until it is stopped passes if it is still going after a second.
bulkhead() {
  case "$*" in
    'approvals watch' | port-forward*) timeout 1 "$program" "$@" || [ $? = 124 ] ;;
    'approvals approve'* | 'approvals deny'*) "$program" "$1" "$2" "$(held)" "${@:4}" ;;
    'task rm'*) "$program" "$@" && session ;; # the next section has a session again
    *--dry-run) "$program" "$@" || [ "$PAGE" = apply ] ;;
    *' 1234') "$program" "$1" "$2" "$("$program" logs "$id" --source gateway --json | jq -s '[.. | .index? | numbers][-1]')" ;;
    # A whole run takes half a minute, and a part of one never passes.
    'assure verify'*) "$program" "$@" || [ $? = 1 ] ;;
    assure | 'assure --'*) "$program" "$@" --only egress/icmp || [ $? = 1 ] ;;
    # These need a package index, a browser, or the reader's own agent.
    *'pip install'*) "$program" "${@/install/show}" || [ $? = 1 ] ;;
    login*) ;;
    *./agent) "$program" "${@/.\/agent/true}" ;;
    *) "$program" "$@" ;;
  esac
}
docker() { cat "$SAVED"; }

session() {
  id=$("$program" session new "$@") session=$id
  task=$("$program" session show "$id" --json | jq -r .task_id)
  "$program" exec -n "$id" -- sh -c 'mkdir work; echo text | tee report.pdf log.txt; curl -s https://other.test/a' >/dev/null
}

# held prints the ID of a request that a gate has just held.
held() {
  session --policy gated.yaml
  "$program" exec -n --detach "$id" -- curl -d a https://pay.test/ >/dev/null
  until "$program" approvals ls --json | jq -er --arg id "$id" '.. | objects | select(.session_id? == $id and .state? == "pending") | .id'; do sleep 0.1; done
}

secret() { "$program" secret set "$1" --host "$2" <token >/dev/null; }
echo 'a secret of some length' >token
sed '/^purposes/d; s/^tier: .*/tier: development/' "$examples/policies/support.yaml" >support.yaml
echo '{version: 1, tier: development, rules: [{effect: allow, host: pay.test}], gates: [{name: all, host: pay.test}]}' >gated.yaml

case $PAGE in
  api) echo 'print("hello")' >hello.py ;;
  apply)
    cp -R "$examples/tenant" .
    sed -i 's,https://[a-z.]*,https://other.test,' tenant/webhooks.yaml
    secret collab api.collab.test
    key=$BULKHEAD_API_KEY
    ;;
  assurance)
    echo '{version: 1, tier: development, rules: [{effect: allow, host: other.test, methods: [GET]}]}' | tee policy.yaml >next.yaml
    ln -s r.dsse old.dsse
    "$program" policy set support policy.yaml
    ;;
  cli | templates)
    mkdir app src repo
    echo 'mkdir dist' >src/build.sh
    printf 'FROM base\nCOPY app.py main.py ./\n' | tee Dockerfile >app/Dockerfile
    echo 'import http.server as s; s.test(s.SimpleHTTPRequestHandler)' | tee app.py >app/app.py
    touch main.py app/main.py
    echo robot:hush | bulkhead secret set pull --host registry.test >/dev/null
    [ "$PAGE" != cli ] || bulkhead account new ci >/dev/null
    session
    ;;
  coding-agents)
    cp token anthropic.key; cp token openai.key; cp token github.token
    session
    ;;
  e2b) ln -s "$REPOSITORY/e2e/testdata/clients/node_modules" . ;;
  evidence) session; token=$(bulkhead token new "$task") ;;
  incident | kill) session; secret github github.com; cp token new-token; cp gated.yaml tighter.yaml ;;
  pools) bulkhead pool set default --label region=eu ;;
  secrets)
    cp token secret-access-key; cp token client-secret
    openssl genrsa -out app.pem 2048
    ;;
  state | stored-policies) session; secret collab api.collab.test ;;
esac
