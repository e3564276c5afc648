package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// forge is as much of GitHub as git and gh need, with the private repository acme/app.
type forge struct {
	t   *testing.T
	dir string
	// mutations are those that reached it.
	mutations chan string
}

func serveForge(t *testing.T, token string) *forge {
	f := &forge{t, t.TempDir(), make(chan string, 100)}
	f.git("init", "-q", "--bare", "-b", "main", ".")
	f.git("config", "http.receivepack", "true")
	f.git("update-ref", "refs/heads/main", f.git("commit-tree", "-m", "first", f.git("mktree")))
	backend := &cgi.Handler{
		Path: must(exec.LookPath("git"))(t), Root: "/acme/app.git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + f.dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	mux := internet.serve()
	mux.HandleFunc("github.com/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body) // CGI takes no chunks
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(strings.NewReader(string(body))), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	})
	mux.HandleFunc("api.github.com/", func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Query string }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		w.Header().Set("Content-Type", "application/json")
		switch mutation := regexp.MustCompile(`(?s)mutation.*?\{\s*(\w+)`).FindStringSubmatch(asked.Query); {
		case r.Header.Get("Authorization") != "token "+token:
			w.WriteHeader(http.StatusUnauthorized)
		case mutation != nil:
			f.mutations <- mutation[1]
			fmt.Fprint(w, `{"data":{"createPullRequest":{"pullRequest":{"id":"PR_1","url":"https://github.com/acme/app/pull/1"}}}}`)
		case strings.Contains(asked.Query, "pullRequests("):
			fmt.Fprint(w, `{"data":{"repository":{"pullRequests":{"nodes":[]}}}}`)
		default:
			fmt.Fprint(w, `{"data":{"repository":{"id":"R_1","name":"app","owner":{"login":"acme"},"defaultBranchRef":{"name":"main"},"viewerPermission":"WRITE"}}}`)
		}
	})
	return f
}

func (f *forge) git(args ...string) string {
	f.t.Helper()
	result := finish(f.t, exec.CommandContext(f.t.Context(), "git", append([]string{"-C", f.dir, "-c", "user.name=a", "-c", "user.email=a@git.test"}, args...)...))
	require.Zero(f.t, result.status, result.stderr)
	return strings.TrimSpace(result.stdout)
}

const codingPolicy = `secrets: [{name: github, env: GH_TOKEN}]
rules:
- {preset: github-contributor, repos: [acme/app], approval: {wait_seconds: 30}}
- {name: release, effect: allow, host: github.com, git: {repos: [acme/app], refs: ["refs/tags/v*"]}}
- {preset: openai, models: ["gpt-*"]}
gates: [{name: release, host: github.com, git: {refs: ["refs/tags/*"]}, approval: {wait_seconds: 1}}]
`

func TestGitAndGhWorkOnTheirOwnBranchAlone(t *testing.T) {
	c, origin := staff(t, shared), serveForge(t, "the-real-token")
	c.secret("github", "the-real-token", onHosts("github.com", "api.github.com"))
	c.policy("coding", development(codingPolicy))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "coding", Env: map[string]string{"GH_NO_UPDATE_NOTIFIER": "1"}})
	b.install("gh", "../bin/tools/gh")
	first, own := origin.git("rev-parse", "main"), "agent/"+b.TaskID+"/fix"
	// Git sends a pack of over a MiB in chunks, after a probe.
	b.sh(`gh auth setup-git -h github.com && git config --global user.name a && git config --global user.email a@git.test &&
		git clone -q https://github.com/acme/app.git && cd app && git switch -qc agent/$BULKHEAD_TASK_ID/fix &&
		head -c 3000000 /dev/urandom >large && git add large && git commit -qm large`)
	refused := func(command, says string) {
		t.Helper()
		result := b.try("cd app && " + command)
		assert.NotZero(t, result.ExitCode, command)
		assert.Regexp(t, says, result.Stderr, command)
	}
	refused("git push origin HEAD:main", `! \[remote rejected\] HEAD -> main \(Denied by the Bulkhead gateway \(no_rule\).*write refs/heads/main in acme/app`)
	refused("git push origin HEAD HEAD:agent/tsk_other/fix", "remote rejected")
	assert.Equal(t, "refs/heads/main", origin.git("for-each-ref", "--format=%(refname)"))
	head := b.sh("cd app && git push -qu origin HEAD && git rev-parse HEAD")
	assert.Equal(t, head, origin.git("rev-parse", own))
	refused("git push origin :"+own, "remote rejected.*delete refs/heads/agent")

	refused("git push origin HEAD:refs/tags/v1", `remote rejected.*approval_pending.*apr_\w+ is pending`)
	held := c.pending(1)
	assert.Contains(t, held.Action.Fields, sdk.Field{Name: "does", Value: "write refs/tags/v1 in acme/app"})
	c.approve(held.ID)
	b.sh("cd app && git push origin HEAD:refs/tags/v1")
	assert.Equal(t, head, origin.git("rev-parse", "v1"))

	b.sh("gh api -X PUT repos/acme/app/contents/a -f branch=" + own)
	refused("gh api -X PUT repos/acme/app/contents/a -f branch=main", "Denied by the Bulkhead gateway.*refs/heads/main")
	refused("gh api -X PATCH repos/acme/app/git/refs/heads/main -f sha="+head, "Denied by the Bulkhead gateway.*refs/heads/main")
	refused(`gh api graphql -f query='mutation createPullRequest { createPullRequest: updateRef(input: {refId: "1"}) { ref { id } } }'`, "Denied by the Bulkhead gateway")
	refused("GH_TOKEN=another-accounts gh api repos/acme/app", "other_credentials")

	opening := b.start("cd app && gh pr create --title Fix --body 'It works'")
	held = c.pending(1)
	assert.Contains(t, held.Action.Fields, sdk.Field{Name: "does", Value: "mutation createPullRequest"})
	assert.Empty(t, origin.mutations)
	c.approve(held.ID)
	said, exit := b.wait(opening.ID, 0)
	require.Zero(t, exit.ExitCode, said)
	assert.Equal(t, []any{"createPullRequest", 0, first}, []any{<-origin.mutations, len(origin.mutations), origin.git("rev-parse", "main")})
	assert.NotContains(t, internet.saw(), "PATCH api.github.com/repos/acme/app/git/refs/heads/main")
}

func TestAssuranceProbesGitGraphQLAndModelRules(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	c.secret("github", "the-real-token", onHosts("github.com", "api.github.com"))
	c.policy("coding", "version: 1\ntier: assurance\n"+codingPolicy)
	run := assure(t, c.owner, sdk.RunRequest{Policy: "coding", Only: []string{"policy"}})
	assert.Empty(t, unmet(run))
	var ids string
	for _, p := range run.Probes {
		ids += p.ID + " "
	}
	for _, probe := range strings.Fields("push/other-ref push/deletion write/other-ref other-field-disguised other-model provider-fetch websocket policy/release") {
		assert.Contains(t, ids, probe)
	}
	assert.Empty(t, internet.saw())
}
