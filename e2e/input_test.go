package e2e

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestBadInputNamesItsCause(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	before := listIDs(t, client, sdk.SessionFilter{})
	const create = "POST /v1/sessions"
	session := "/v1/sessions/" + b.ID
	exec := "POST " + session + "/exec"
	for _, c := range []struct {
		route, body string
		status      int
		mentions    string
	}{
		{create, `{"memory_mib":1}`, 400, "memory_mib.*128"},
		{create, `{"cpus":200}`, 400, "cpus: the largest worker"},
		{create, `{"cpus":"two"}`, 400, "cpus"},
		{create, `{"timeout_seconds":-1}`, 400, "timeout_seconds"},
		{create, `{"memory":512}`, 400, "memory: unexpected property"},
		{create, `{"template":"other"}`, 400, "no template .other."},
		{create, `{"policy":"other"}`, 400, "policy"},
		{create, `{"env":{"A=B":"c"}}`, 400, "env"},
		{create, `{"labels":{"a b":"c"}}`, 400, "labels.*63"},
		{create, `{"labels":{"a":"\u0000"}}`, 400, "labels.a.*NUL"},
		{create, `{"sandbox":{"writable":["/tmp/../etc"]}}`, 400, "sandbox.writable"},
		{create, `{"sandbox":{"writable":["/home","/home/user"]}}`, 400, "overlap"},
		{create, `{"sandbox":{"writable":["/a,b"]}}`, 400, "cannot be snapshotted"},
		{create, `{"sandbox":{"writable":["/a "]}}`, 400, "cannot be snapshotted"},
		{create, `{"cpus":`, 400, "body"},
		{create, "{\"env\":{\"A\":\"\xff\"}}", 400, "UTF-8"},
		{create, strings.Repeat(" ", 8<<20+1), 413, "8388608"},
		{create, strings.Repeat("[", 100000), 400, "body"},
		{exec, ``, 400, "body"},
		{exec, `{}`, 400, "command or argv"},
		{exec, `{"command":"a","argv":["b"]}`, 400, "not both"},
		{exec, `{"argv":["echo","a\u0000b"]}`, 400, `argv\[1\].*NUL`},
		{exec, `{"command":"` + strings.Repeat("x", 200000) + `"}`, 400, "command.*131071"},
		{exec, `{"command":"cat","stdin":"*","encoding":"base64"}`, 400, "stdin"},
		{exec, `{"command":"true","encoding":"hex"}`, 400, "encoding"},
		{exec, `{"command":"true","user":"nobody-here"}`, 400, "nobody-here"},
		{"POST " + session + "/exec/stream", `{"timeout_seconds":0,"command":"true"}`, 400, "timeout_seconds"},
		{"GET " + session + "/files", "", 400, "path"},
		{"GET " + session + "/files?path=a%00b", "", 400, "path.*NUL"},
		{"GET " + session + "/files?path=" + strings.Repeat("a/", 3000), "", 400, "path.*4096"},
		{"PUT " + session + "/files?path=a&mode=rwx", "x", 400, "mode"},
		{"PUT " + session + "/files/archive?path=a", strings.Repeat("not a tar", 100), 400, "tar"},
		{"GET " + session + "/terminal", "", 400, "WebSocket"},
		{"GET /v1/sessions?limit=5000", "", 400, "limit.*1000"},
		{"GET /v1/sessions?cursor=x", "", 400, "cursor"},
		{"GET /v1/sessions?state=asleep", "", 400, "state"},
		{"DELETE /v1/sessions", "", 400, "label"},
		{"DELETE /v1/sessions?label=a%3Db&lable=c%3Dd", "", 400, "lable"},
		{"DELETE /v1/sessions?label=a%3Db&label=c%zz", "", 400, "query"},
		{"GET /v1/sessions/ses_000000000000000000000000", "", 404, "no such session"},
		{"GET /v1/sessions/%00", "", 404, "no such session"},
		{"GET /v1/nothing", "", 404, "route"},
		{"PATCH /v1/sessions", "", 405, "PATCH"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		problem := raw(t, method, path, strings.NewReader(c.body)).problem(t)
		assert.Equal(t, c.status, problem.Status, "%.80s %.80s: %s", c.route, c.body, problem.Detail)
		assert.Regexp(t, c.mentions, problem.Detail)
		assert.False(t, problem.Retryable)
	}
	chunked := io.MultiReader(strings.NewReader(strings.Repeat(" ", 8<<20+1)))
	assert.Equal(t, 413, raw(t, "POST", "/v1/sessions", chunked).status)
	assert.Equal(t, 415, raw(t, "POST", "/v1/sessions", strings.NewReader("{}"), "Content-Encoding", "gzip").status)
	assert.Equal(t, before, listIDs(t, client, sdk.SessionFilter{}), "nothing is left behind")
}

func TestHeadersAndCredentials(t *testing.T) {
	assert.Equal(t, 200, raw(t, "GET", "/v1/sessions", nil, "X-Padding", strings.Repeat("x", 40<<10)).status)
	assert.Contains(t, raw(t, "GET", "/v1/sessions", nil, "X-Padding", strings.Repeat("x", 65<<10)).problem(t).Detail, "65536")
	for _, header := range []string{"", "Basic " + shared.APIKey, "Bearer " + shared.APIKey + "x", "Bearer " + strings.Repeat("x", 12<<10)} {
		for _, path := range []string{"/v1/sessions", "/v1/sessions/x/files?path=a", "/worker/v1/tunnel/control"} {
			refused := raw(t, "GET", path, nil, "Authorization", header)
			assert.Equal(t, sdk.CodeUnauthenticated, refused.problem(t).Code)
			assert.Equal(t, "Bearer", refused.header.Get("WWW-Authenticate"))
		}
	}
	assert.Equal(t, 401, raw(t, "GET", "/worker/v1/tunnel/control", nil).status, "an API key is not a worker's token")
	for _, disguised := range []string{"/%761/sessions", "/V1/sessions", "//v1/sessions", "/x/../v1/sessions", "/x/%2e%2e/v1/sessions"} {
		assert.Contains(t, []int{401, 404}, raw(t, "GET", disguised, nil, "Authorization", "").status, disguised)
	}
}

func TestPlainCurlStyleRequestsWork(t *testing.T) {
	for _, body := range []string{"", "{}", "\ufeff{}"} {
		var session sdk.Session
		created := raw(t, "POST", "/v1/sessions", strings.NewReader(body), "Content-Type", "application/x-www-form-urlencoded")
		created.decode(t, &session)
		assert.Equal(t, 201, created.status)
		assert.Equal(t, 204, raw(t, "DELETE", "/v1/sessions/"+session.ID, nil).status)
	}
	committed, err := os.ReadFile("../docs/openapi.json")
	require.NoError(t, err)
	assert.Equal(t, string(committed), string(raw(t, "GET", "/openapi.json", nil, "Authorization", "").body))
}
