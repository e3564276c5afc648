package e2e

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// The callers inside the tenant. Its service account owns the task, and "token" is one of the task's.
const (
	everyone  = "operator owner developer approver auditor account token"
	readers   = "owner developer approver auditor account token"
	doers     = "owner developer account token"
	planners  = "owner developer account"
	counters  = "owner developer auditor account"
	witnesses = "owner developer approver auditor account"
	writers   = "owner developer"
	deciders  = "owner approver"
	overseers = "owner auditor"
	owners    = "owner"
	operators = "operator"
)

// expectation is what one route answers. Whoever is not allowed gets 403.
type expectation struct {
	// call is the path and, after a space, the body. <name> stands for a resource.
	call    string
	allowed string
	status  int
	// others is what the rest get, if not 403.
	others int
}

const (
	onSession = "/v1/sessions/<session>"
	onProcess = onSession + "/processes/<terminal>"
	onResult  = onSession + "/processes/<finished>"
)

var routeTable = map[string]expectation{
	"create-session":  {call: `/v1/sessions {"timeout_seconds":1}`, allowed: doers, status: 201},
	"list-sessions":   {call: "/v1/sessions", allowed: readers, status: 200},
	"delete-sessions": {call: "/v1/sessions?label=none%3Dsuch", allowed: doers, status: 200},
	"get-session":     {call: onSession, allowed: readers, status: 200},
	"delete-session":  {call: "/v1/sessions/<new session>", allowed: doers, status: 204},
	"extend-session":  {call: onSession + `/extend {"timeout_seconds":1}`, allowed: doers, status: 200},

	"exec":           {call: onSession + `/exec {"argv":["true"]}`, allowed: doers, status: 200},
	"exec-stream":    {call: onSession + `/exec/stream {"argv":["true"]}`, allowed: doers, status: 200},
	"start-process":  {call: onSession + `/processes {"argv":["true"]}`, allowed: doers, status: 201},
	"terminal":       {call: onSession + "/terminal", allowed: doers, status: 101},
	"list-processes": {call: onSession + "/processes", allowed: readers, status: 200},
	"get-process":    {call: onProcess, allowed: readers, status: 200},
	"get-result":     {call: onResult + "/result", allowed: readers, status: 200},
	"attach":         {call: onResult + "/output", allowed: readers, status: 200},
	"write-stdin":    {call: onProcess + "/stdin x", allowed: doers, status: 204},
	"signal":         {call: onProcess + `/signal {"signal":"CONT"}`, allowed: doers, status: 204},
	"resize":         {call: onProcess + "/resize {}", allowed: doers, status: 204},

	"run-code":          {call: onSession + `/code {"language":"bash","code":""}`, allowed: doers, status: 200},
	"stream-code":       {call: onSession + `/code/stream {"language":"bash","code":""}`, allowed: doers, status: 200},
	"create-context":    {call: onSession + "/contexts", allowed: doers, status: 201},
	"list-contexts":     {call: onSession + "/contexts", allowed: readers, status: 200},
	"interrupt-context": {call: onSession + "/contexts/bash/interrupt", allowed: doers, status: 204},
	"restart-context":   {call: onSession + "/contexts/bash/restart", allowed: doers, status: 204},
	"delete-context":    {call: onSession + "/contexts/bash", allowed: doers, status: 204},

	"read-file":       {call: onSession + "/files?path=.bashrc", allowed: doers, status: 200},
	"write-file":      {call: onSession + "/files?path=a x", allowed: doers, status: 200},
	"remove-file":     {call: onSession + "/files?path=<file>", allowed: doers, status: 204},
	"stat-file":       {call: onSession + "/files/stat?path=.", allowed: doers, status: 200},
	"list-directory":  {call: onSession + "/files/list?path=.", allowed: doers, status: 200},
	"make-directory":  {call: onSession + "/files/mkdir?path=d", allowed: doers, status: 200},
	"move-file":       {call: onSession + "/files/move?path=<file>&to=b", allowed: doers, status: 200},
	"watch-directory": {call: onSession + "/files/watch?path=.", allowed: doers, status: 200},
	"read-archive":    {call: onSession + "/files/archive?path=.local", allowed: doers, status: 200},
	"write-archive":   {call: onSession + "/files/archive?path=d", allowed: doers, status: 200},

	"pause-session":      {call: "/v1/sessions/<paused>/pause {}", allowed: doers, status: 200},
	"resume-session":     {call: onSession + "/resume {}", allowed: doers, status: 200},
	"create-snapshot":    {call: onSession + `/snapshots {"disk_only":true}`, allowed: doers, status: 201},
	"list-snapshots":     {call: "/v1/snapshots", allowed: readers, status: 200},
	"get-snapshot":       {call: "/v1/snapshots/<snapshot>", allowed: readers, status: 200},
	"delete-snapshot":    {call: "/v1/snapshots/<free snapshot>", allowed: doers, status: 204},
	"list-changed-files": {call: "/v1/snapshots/<snapshot>/changes", allowed: doers, status: 200},
	"read-changed-file":  {call: "/v1/snapshots/<snapshot>/files?path=/home/user/changed", allowed: doers, status: 200},
	"fork-session":       {call: `/v1/sessions/<paused>/fork {"timeout_seconds":1}`, allowed: "account token", status: 201},
	// Those who may get as far as finding that the snapshot is another session's, or that there is no volume to save.
	"rollback-session": {call: `/v1/sessions/<paused>/rollback {"snapshot":"<snapshot>"}`, allowed: doers, status: 400},
	"save-volumes":     {call: onSession + "/save", allowed: doers, status: 409},
	"create-volume":    {call: `/v1/volumes {"name":"<name>"}`, allowed: planners, status: 201},
	"list-volumes":     {call: "/v1/volumes", allowed: witnesses, status: 200},
	"get-volume":       {call: "/v1/volumes/<volume>", allowed: witnesses, status: 200},
	"delete-volume":    {call: "/v1/volumes/<volume>", allowed: planners, status: 204},

	"create-link": {call: onSession + `/links {"port":80}`, allowed: doers, status: 201},
	"list-links":  {call: onSession + "/links", allowed: readers, status: 200},
	"delete-link": {call: "/v1/links/<link>", allowed: doers, status: 204},
	// Nothing listens.
	"tunnel": {call: onSession + "/tunnel?port=80", allowed: doers, status: 502},
	"cdp":    {call: onSession + "/cdp", allowed: doers, status: 502},

	"list-templates":    {call: "/v1/templates", allowed: readers, status: 200},
	"get-template":      {call: "/v1/templates/base", allowed: readers, status: 200},
	"delete-template":   {call: "/v1/templates/base", allowed: writers, status: 409},
	"prefetch-template": {call: "/v1/templates/base/prefetch {}", allowed: writers, status: 200},
	"list-packages":     {call: "/v1/templates/browser/packages", allowed: witnesses, status: 409},
	"upload":            {call: "/v1/uploads x", allowed: writers, status: 201},
	"start-build":       {call: `/v1/builds {"template":"t","dockerfile":"FROM base"}`, allowed: writers, status: 201},
	"list-builds":       {call: "/v1/builds", allowed: witnesses, status: 200},
	"get-build":         {call: "/v1/builds/<build>", allowed: witnesses, status: 200},
	"follow-build":      {call: "/v1/builds/<build>/log", allowed: witnesses, status: 200},
	"cancel-build":      {call: "/v1/builds/<build>", allowed: writers, status: 204},

	"create-task":  {call: `/v1/tasks {"purpose":"p"}`, allowed: planners, status: 201},
	"list-tasks":   {call: "/v1/tasks", allowed: readers, status: 200},
	"get-task":     {call: "/v1/tasks/<task>", allowed: readers, status: 200},
	"end-task":     {call: "/v1/tasks/<new task>", allowed: planners, status: 204},
	"mint-token":   {call: "/v1/tasks/<task>/tokens", allowed: "account token", status: 201},
	"list-tokens":  {call: "/v1/tasks/<task>/tokens", allowed: readers, status: 200},
	"revoke-token": {call: "/v1/tasks/<task>/tokens/<token>", allowed: doers, status: 204},

	"get-me":            {call: "/v1/me", allowed: everyone, status: 200},
	"renew-token":       {call: "/v1/me/renew", allowed: "token", status: 200, others: 409},
	"sign-out":          {call: "/v1/me/sign-in", others: 409},
	"accept-invitation": {call: `/v1/me/memberships {"code":"unknown"}`, allowed: "operator owner developer approver auditor", status: 404},

	"list-members":      {call: "/v1/members", allowed: overseers, status: 200},
	"set-roles":         {call: `/v1/members/<member> {"roles":["auditor"]}`, allowed: owners, status: 200},
	"remove-member":     {call: "/v1/members/<member>", allowed: owners, status: 204},
	"invite":            {call: `/v1/invitations {"roles":["auditor"]}`, allowed: owners, status: 201},
	"list-invitations":  {call: "/v1/invitations", allowed: overseers, status: 200},
	"revoke-invitation": {call: "/v1/invitations/<invitation>", allowed: owners, status: 204},

	"create-account": {call: `/v1/accounts {"name":"another"}`, allowed: owners, status: 201},
	"list-accounts":  {call: "/v1/accounts", allowed: overseers, status: 200},
	"get-account":    {call: "/v1/accounts/<account>", allowed: overseers, status: 200},
	"change-account": {call: "/v1/accounts/<account> {}", allowed: owners, status: 200},
	"delete-account": {call: "/v1/accounts/<account>", allowed: owners, status: 204},
	"create-key":     {call: "/v1/accounts/<account>/keys", allowed: owners, status: 201},
	"list-keys":      {call: "/v1/accounts/<account>/keys", allowed: overseers, status: 200},
	"rotate-key":     {call: "/v1/keys/<key>/rotate", allowed: owners, status: 201},
	"revoke-key":     {call: "/v1/keys/<key>", allowed: owners, status: 204},

	// An owner gets as far as the address guard, or as finding no such issuer.
	"put-issuer":    {call: `/v1/issuers/a {"url":"https://` + debugAddress + `","audience":"a"}`, allowed: owners, status: 400},
	"delete-issuer": {call: "/v1/issuers/a", allowed: owners, status: 404},
	"list-issuers":  {call: "/v1/issuers", allowed: overseers, status: 200},

	"list-quotas":   {call: "/v1/quotas", allowed: counters, status: 200},
	"set-quota":     {call: `/v1/quotas {"scope":"account","subject":"<account>","quota":{}}`, allowed: owners, status: 204},
	"get-usage":     {call: "/v1/usage", allowed: counters, status: 200},
	"get-usage-csv": {call: "/v1/usage/csv", allowed: counters, status: 200},
	"usage-feed":    {call: "/v1/usage/feed", allowed: counters, status: 200},

	"search-records":      {call: "/v1/events", allowed: witnesses, status: 200},
	"list-records":        {call: onSession + "/events", allowed: witnesses, status: 200},
	"report-events":       {call: onSession + `/events {"events":[{"type":"prompt"}]}`, allowed: doers, status: 204},
	"get-record":          {call: "/v1/events/0", allowed: witnesses, status: 200},
	"get-record-content":  {call: "/v1/events/0/content", allowed: witnesses, status: 404},
	"stream-records":      {call: "/v1/events/stream", allowed: witnesses, status: 200},
	"export-records":      {call: "/v1/events/export?format=csv", allowed: witnesses, status: 200},
	"get-recording":       {call: onProcess + "/recording", allowed: witnesses, status: 200},
	"get-checkpoint":      {call: "/v1/evidence/checkpoint", allowed: witnesses, status: 200},
	"prove-inclusion":     {call: "/v1/evidence/inclusion?index=0&size=1", allowed: witnesses, status: 200},
	"prove-consistency":   {call: "/v1/evidence/consistency?earlier_size=1&size=2", allowed: witnesses, status: 200},
	"list-signing-keys":   {call: "/v1/evidence/keys", allowed: witnesses, status: 200},
	"rotate-signing-key":  {call: "/v1/evidence/keys", allowed: owners, status: 201},
	"export-evidence":     {call: "/v1/evidence/export?session_id=<session>", allowed: witnesses, status: 200},
	"get-retention":       {call: "/v1/evidence/retention", allowed: witnesses, status: 200},
	"set-retention":       {call: `/v1/evidence/retention {"seconds":0}`, allowed: owners, status: 200},
	"place-hold":          {call: `/v1/evidence/holds {"session_id":"<session>","reason":"r"}`, allowed: overseers, status: 201},
	"list-holds":          {call: "/v1/evidence/holds", allowed: witnesses, status: 200},
	"release-hold":        {call: "/v1/evidence/holds/<hold>", allowed: owners, status: 204},
	"list-findings":       {call: "/v1/findings", allowed: witnesses, status: 200},
	"acknowledge-finding": {call: "/v1/findings/<finding>/acknowledge {}", allowed: overseers, status: 200},
	"create-webhook":      {call: `/v1/webhooks {"url":"https://` + debugAddress + `"}`, allowed: owners, status: 400},
	"list-webhooks":       {call: "/v1/webhooks", allowed: owners, status: 200},
	"delete-webhook":      {call: "/v1/webhooks/a", allowed: owners, status: 404},
	"create-artifact":     {call: onSession + `/artifacts {"path":".bashrc"}`, allowed: doers, status: 201},
	"list-artifacts":      {call: "/v1/artifacts", allowed: readers, status: 200},
	"get-artifact":        {call: "/v1/artifacts/<artifact>", allowed: readers, status: 200},
	"read-artifact":       {call: "/v1/artifacts/<artifact>/content", allowed: readers, status: 200},
	"delete-artifact":     {call: "/v1/artifacts/<free artifact>", allowed: owners, status: 204},

	"put-policy":         {call: "/v1/policies/p " + noEgress, allowed: writers, status: 200},
	"check-policy":       {call: "/v1/policies/p/check " + noEgress, allowed: witnesses, status: 200},
	"list-policies":      {call: "/v1/policies", allowed: witnesses, status: 200},
	"get-policy":         {call: "/v1/policies/<policy>", allowed: witnesses, status: 200},
	"list-revisions":     {call: "/v1/policies/<policy>/revisions", allowed: witnesses, status: 200},
	"delete-policy":      {call: "/v1/policies/<policy>", allowed: writers, status: 200},
	"list-ceilings":      {call: "/v1/ceilings", allowed: witnesses, status: 200},
	"put-ceiling":        {call: "/v1/ceilings/tenant {}", allowed: owners, status: 200},
	"put-tenant-ceiling": {call: "/v1/tenants/<tenant>/ceiling {}", allowed: operators, status: 200},
	"narrow-session":     {call: onSession + "/narrow {}", allowed: doers, status: 200},
	"repin-task":         {call: "/v1/tasks/<task>/repin", allowed: owners, status: 200},
	"explain":            {call: "/v1/events/0/explanation", allowed: witnesses, status: 404},
	"backtest":           {call: `/v1/evidence/backtest {"session_id":"<session>","document":"` + noEgress + `"}`, allowed: witnesses, status: 200},
	"learn":              {call: `/v1/evidence/learn {"session_id":"<session>"}`, allowed: witnesses, status: 200},
	"put-secret":         {call: `/v1/secrets/s {"value":"v","hosts":["a.test"]}`, allowed: owners, status: 200},
	"list-secrets":       {call: "/v1/secrets", allowed: witnesses, status: 200},
	"get-secret":         {call: "/v1/secrets/<secret>", allowed: witnesses, status: 200},
	"revoke-secret":      {call: "/v1/secrets/<secret>", allowed: owners, status: 200},

	"list-approvals":    {call: "/v1/approvals", allowed: readers, status: 200},
	"get-approval":      {call: "/v1/approvals/<approval>", allowed: readers, status: 200},
	"get-approval-body": {call: "/v1/approvals/<approval>/body", allowed: witnesses, status: 404},
	"approve":           {call: `/v1/approvals/<approval>/approve {"reason":"yes"}`, allowed: deciders, status: 200},
	"deny":              {call: "/v1/approvals/<approval>/deny", allowed: deciders, status: 200},
	"ask":               {call: onSession + `/approvals {"question":"q"}`, allowed: doers, status: 200},
	"set-groups":        {call: `/v1/members/<member>/groups {"groups":["g"]}`, allowed: owners, status: 200},
	"kill":              {call: `/v1/kills {"scope":"identity","target":"<account>"}`, allowed: deciders, status: 200},
	"preview-kill":      {call: `/v1/kills/preview {"scope":"task","target":"<task>"}`, allowed: planners + " approver", status: 200},
	"kill-session":      {call: `/v1/sessions/<new session>/kill {"mode":"destroy"}`, allowed: doers + " approver", status: 200},
	"drill":             {call: "/v1/kills/drill", allowed: planners, status: 200},
	"list-kills":        {call: "/v1/kills", allowed: witnesses, status: 200},
	"get-kill":          {call: "/v1/kills/<kill>", allowed: witnesses, status: 200},
	"lift-kill":         {call: "/v1/kills/<kill>/lift", allowed: owners, status: 200},

	// Those who may start a run get as far as its unknown area.
	"start-run":         {call: `/v1/assurance/runs {"only":["none"]}`, allowed: planners, status: 400},
	"list-runs":         {call: "/v1/assurance/runs", allowed: witnesses, status: 200},
	"get-run":           {call: "/v1/assurance/runs/<run>", allowed: witnesses, status: 200},
	"cancel-run":        {call: "/v1/assurance/runs/<run>/cancel", allowed: planners, status: 200},
	"diff-runs":         {call: "/v1/assurance/runs/<run>/diff?from=<run>", allowed: witnesses, status: 200},
	"get-report":        {call: "/v1/assurance/runs/<run>/report", allowed: witnesses, status: 200},
	"put-claim":         {call: "/v1/assurance/claims/c {version: 1, owner: o, policy: claimed}", allowed: owners, status: 200},
	"list-claims":       {call: "/v1/assurance/claims", allowed: witnesses, status: 200},
	"get-claim":         {call: "/v1/assurance/claims/<claim>", allowed: witnesses, status: 200},
	"delete-claim":      {call: "/v1/assurance/claims/<claim>", allowed: owners, status: 204},
	"draft-claim":       {call: `/v1/assurance/drafts {"session_ids":["<session>"]}`, allowed: witnesses, status: 200},
	"get-release-gate":  {call: "/v1/assurance/gates/<policy>", allowed: witnesses, status: 200},
	"request-exception": {call: "/v1/assurance/exceptions <terms>", allowed: writers, status: 201},
	"list-exceptions":   {call: "/v1/assurance/exceptions", allowed: witnesses, status: 200},
	"remove-exception":  {call: "/v1/assurance/exceptions/<exception>", allowed: writers, status: 204},

	"get-metrics":       {call: onSession + "/metrics", allowed: readers, status: 200},
	"list-workers":      {call: "/v1/workers", allowed: operators, status: 200},
	"list-pools":        {call: "/v1/pools", allowed: everyone, status: 200},
	"put-pool":          {call: "/v1/pools/<pool> {}", allowed: operators, status: 200},
	"delete-pool":       {call: "/v1/pools/<pool>", allowed: operators, status: 204},
	"create-join-token": {call: "/v1/join-tokens {}", allowed: operators, status: 201},
	"list-join-tokens":  {call: "/v1/join-tokens", allowed: operators, status: 200},
	"revoke-join-token": {call: "/v1/join-tokens/<join token>", allowed: operators, status: 204},
	"get-worker":        {call: "/v1/workers/<worker>", allowed: operators, status: 200},
	"change-worker":     {call: `/v1/workers/<worker> {"state":"cordoned"}`, allowed: operators, status: 200},
	"revoke-worker":     {call: "/v1/workers/<worker>", allowed: operators, status: 204},
	"create-tenant":     {call: `/v1/tenants {"name":"made-by-the-route-test"}`, allowed: operators, status: 201},
	"list-tenants":      {call: "/v1/tenants", allowed: operators, status: 200},
	"get-tenant":        {call: "/v1/tenants/<tenant>", allowed: operators, status: 200},
	"change-tenant":     {call: "/v1/tenants/<tenant> {}", allowed: operators, status: 200},
	"delete-tenant":     {call: "/v1/tenants/<new tenant>", allowed: operators, status: 204},
	"tenant-usage-feed": {call: "/v1/tenants/<tenant>/usage/feed", allowed: operators, status: 200},
}

// documentedRoutes returns each operation's method and a pattern for its path, by ID.
func documentedRoutes(t *testing.T) map[string][2]string {
	var document struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	raw(t, "GET", "/openapi.json", nil).decode(t, &document)
	routes := map[string][2]string{}
	for path, methods := range document.Paths {
		for method, operation := range methods {
			pattern := "^" + regexp.MustCompile(`\{.*?}`).ReplaceAllString(path, "[^/]+") + `($|[? ])`
			routes[operation.OperationID] = [2]string{strings.ToUpper(method), pattern}
		}
	}
	return routes
}

// attempt makes a call for a tenant, and reads its reply unless that is endless.
func attempt(t *testing.T, method, call, token, tenant string) (status int, reply string) {
	path, body, _ := strings.Cut(call, " ")
	request := must(http.NewRequestWithContext(t.Context(), method, shared.URL+path, strings.NewReader(body)))(t)
	request.Header = http.Header{"Authorization": {"Bearer " + token}, sdk.TenantHeader: {tenant}}
	if regexp.MustCompile(`/(terminal|tunnel|cdp)\b`).MatchString(path) {
		maps.Copy(request.Header, http.Header{
			"Connection": {"Upgrade"}, "Upgrade": {"websocket"},
			"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {strings.Repeat("A", 22) + "=="},
		})
	}
	response, err := client.HTTP.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols || response.Header.Get("Content-Type") == "application/x-ndjson" {
		return response.StatusCode, ""
	}
	return response.StatusCode, string(must(io.ReadAll(response.Body))(t))
}

func TestEveryRouteWithEveryCaller(t *testing.T) {
	routes := documentedRoutes(t)
	require.ElementsMatch(t, slices.Collect(maps.Keys(routes)), slices.Collect(maps.Keys(routeTable)), "every route needs a row")

	ctx, home, rival := t.Context(), newCompany(t, shared, sdk.Quota{}), newCompany(t, shared, sdk.Quota{})
	bystander := newCompany(t, shared, sdk.Quota{})
	defer home.operator.DeleteTenant(ctx, "made-by-the-route-test") //nolint:errcheck // clean-up
	home.policy("open", development("ports: [80, 9222]"))
	must(home.owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Policies: []string{"default", "open"}}))(t)
	task := must(home.backend.CreateTask(ctx, sdk.TaskRequest{Purpose: "routes", Policy: "open"}))(t)
	mint := func(by *sdk.Client, ttl int64) *sdk.TaskToken {
		return must(by.MintToken(ctx, task.ID, sdk.TokenRequest{TTLSeconds: ttl}))(t)
	}
	shortLived := mint(home.backend, 1)
	inside := map[string]string{"operator": shared.AdminToken, "owner": home.ownerToken, "account": home.APIKey, "token": mint(home.backend, 0).Token}
	for _, role := range []string{sdk.RoleDeveloper, sdk.RoleApprover, sdk.RoleAuditor} {
		inside[role], _ = home.hire(role)
	}
	b := newBoxOn(t, home.backend, sdk.SessionRequest{TaskID: task.ID})
	terminal := must(home.backend.StartProcess(ctx, b.ID, sdk.ProcessRequest{TTY: &sdk.TTYSize{}}))(t)
	fixed := func(id string) func() string { return func() string { return id } }
	home.policy("claimed", noEgress)
	b.write("changed", "x")
	paused := newBoxOn(t, home.backend, sdk.SessionRequest{TaskID: task.ID})
	paused.pause(sdk.PauseRequest{})
	resources := map[string]func() string{
		"<paused>": fixed(paused.ID), "<snapshot>": fixed(b.snapshot(sdk.SnapshotRequest{DiskOnly: true}).ID),
		"<build>":         fixed(home.template("t", sdk.TemplateSource{Dockerfile: "FROM base"}).BuildID),
		"<free snapshot>": func() string { return paused.snapshot(sdk.SnapshotRequest{DiskOnly: true}).ID },
		"<name>":          func() string { return strings.ToLower(rand.Text()) },
		"<volume>": func() string {
			return must(home.backend.CreateVolume(ctx, sdk.VolumeRequest{Name: strings.ToLower(rand.Text())}))(t).ID
		},
		"<link>":       func() string { return must(home.backend.CreateLink(ctx, b.ID, sdk.LinkRequest{Port: 80}))(t).ID },
		"<run>":        fixed(assure(t, home.backend, sdk.RunRequest{Only: []string{"work/command"}}).ID),
		"<pool>":       func() string { return must(home.operator.PutPool(ctx, "routes", sdk.PoolSettings{}))(t).Name },
		"<join token>": func() string { return must(home.operator.CreateJoinToken(ctx, sdk.JoinTokenRequest{}))(t).ID },
		"<worker>": func() string {
			token := must(home.operator.CreateJoinToken(ctx, sdk.JoinTokenRequest{}))(t).Token
			id := must(tunnel.Dialer{Secret: ids.Secret("bhw")}.Join(ctx, shared.URL, token, rand.Text()))(t).ID
			t.Cleanup(func() { _ = home.operator.RevokeWorker(context.Background(), id) })
			return id
		},
		"<terms>": fixed(string(must(json.Marshal(excepting("claimed", time.Hour, "egress/udp")))(t))),
		"<claim>": func() string {
			return must(home.owner.PutClaim(ctx, ids.New("clm"), []byte("{version: 1, owner: o, policy: claimed}")))(t).Name
		},
		"<exception>": func() string {
			// Only a few can be pending.
			for _, old := range must(sdk.Collect(home.owner.ListExceptions(ctx)))(t) {
				if old.State == sdk.ExceptionPending {
					require.NoError(t, home.owner.RemoveException(ctx, old.ID))
				}
			}
			return must(home.owner.RequestException(ctx, excepting("claimed", time.Hour, "egress/udp")))(t).ID
		},
		"<tenant>": fixed(home.ID), "<task>": fixed(task.ID), "<session>": fixed(b.ID),
		"<terminal>": fixed(terminal.ID), "<finished>": fixed(b.try("true").ProcessID),
		"<file>":        func() string { b.write("victim", "x"); return "victim" },
		"<new session>": func() string { return newBoxOn(t, home.backend, sdk.SessionRequest{TaskID: task.ID}).ID },
		"<new task>":    func() string { return must(home.backend.CreateTask(ctx, sdk.TaskRequest{Purpose: "p"}))(t).ID },
		"<new tenant>": func() string {
			return must(home.operator.CreateTenant(ctx, sdk.TenantRequest{Name: rand.Text()}))(t).ID
		},
		"<token>":   func() string { return mint(home.as(inside["token"]), 0).ID },
		"<member>":  func() string { _, id := home.hire(sdk.RoleDeveloper); return id },
		"<account>": func() string { return home.account(sdk.AccountSettings{}).AccountID },
		"<key>":     func() string { return home.account(sdk.AccountSettings{}).ID },
		"<policy>":  func() string { return must(home.owner.PutPolicy(ctx, ids.New("pol"), []byte(noEgress)))(t).Name },
		"<secret>": func() string {
			return must(home.owner.PutSecret(ctx, ids.New("sec"), sdk.SecretRequest{Value: "v", SecretSettings: sdk.SecretSettings{Hosts: []string{"a.test"}}}))(t).Name
		},
		"<hold>": func() string {
			return must(home.owner.PlaceHold(ctx, sdk.HoldRequest{SessionID: b.ID, Reason: "r"}))(t).ID
		},
		"<approval>": func() string {
			// Only a few can be pending.
			if open := must(sdk.Collect(home.owner.ListApprovals(ctx, sdk.ApprovalFilter{State: "open", SessionID: b.ID})))(t); len(open) > 5 {
				for _, old := range open {
					must(home.as(inside["approver"]).Deny(ctx, old.ID, sdk.Denial{}))(t)
				}
			}
			return must(home.backend.Ask(ctx, b.ID, sdk.Ask{Question: rand.Text()}))(t).ID
		},
		"<kill>": func() string {
			return must(home.owner.Kill(ctx, sdk.KillRequest{Scope: sdk.KillIdentity, Target: home.account(sdk.AccountSettings{}).AccountID}))(t).ID
		},
		"<finding>":       func() string { b.try("cat /etc/shadow"); return b.findings()[0].ID },
		"<artifact>":      func() string { return b.artifact(".bashrc").ID },
		"<free artifact>": func() string { return newBoxOn(t, home.backend, sdk.SessionRequest{}).artifact(".bashrc").ID },
		"<invitation>": func() string {
			return must(home.owner.Invite(ctx, sdk.InvitationRequest{Roles: []string{sdk.RoleAuditor}}))(t).ID
		},
	}
	placeholder, anyID := regexp.MustCompile(`<.*?>`), regexp.MustCompile(`[a-z]{3}_[0-9a-z]{24}`)
	fill := func(call string) string {
		return placeholder.ReplaceAllStringFunc(call, func(name string) string { return resources[name]() })
	}
	outside := []string{"", "nonsense", strangerToken(t, shared, -time.Minute), shortLived.Token}
	time.Sleep(time.Until(shortLived.ExpiresAt))

	for id, want := range routeTable {
		method, call := routes[id][0], fill(want.call)
		require.Regexp(t, routes[id][1], call, "the row for %s calls another route", id)
		for _, token := range outside {
			status, _ := attempt(t, method, call, token, home.ID)
			assert.Equal(t, 401, status, "%s with %.10q", id, token)
		}

		// Another tenant's owner learns nothing, whether acting at home or naming this tenant.
		status, reply := attempt(t, method, call, rival.ownerToken, "")
		if unknown := anyID.ReplaceAllString(call, "ses_000000000000000000000000"); unknown != call {
			unknownStatus, unknownReply := attempt(t, method, unknown, rival.ownerToken, "")
			assert.Contains(t, []int{403, 404}, status, "%s by another tenant", id)
			assert.Equal(t, []any{unknownStatus, unknownReply}, []any{status, reply}, "%s by another tenant", id)
		}
		if strings.HasPrefix(call, "/v1/events") {
			// The rival's own evidence holds the IDs that it has tried.
			_, reply = attempt(t, method, call, bystander.ownerToken, "")
		}
		assert.NotRegexp(t, strings.Join([]string{home.ID, task.ID, b.ID, task.OwnerID}, "|"), reply, "%s by another tenant", id)
		if !strings.HasPrefix(call, "/v1/me") || strings.HasPrefix(call, "/v1/members") {
			for _, token := range []string{rival.ownerToken, rival.APIKey} {
				status, _ := attempt(t, method, call, token, home.ID)
				assert.Equal(t, 403, status, "%s by another tenant that names this one", id)
			}
		}

		for name := range strings.FieldsSeq(everyone) {
			expected := max(want.others, 403)
			allowed := slices.Contains(strings.Fields(want.allowed), name)
			if allowed {
				expected = want.status
			}
			status, reply := attempt(t, method, call, inside[name], home.ID)
			assert.Equal(t, expected, status, "%s by %s: %.200s", id, name, reply)
			if allowed && id != "delete-tenant" {
				call = fill(want.call) // it may have used its resource up
			}
		}
	}
}
