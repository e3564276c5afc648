package policy

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	pushTo      = "POST https://github.com/acme/app.git/git-receive-pack"
	restOfApp   = " https://api.github.com/repos/acme/app"
	toGraphQL   = "POST https://api.github.com/graphql"
	ownBranch   = "refs/heads/agent/tsk_1/fix"
	contributor = "rules: [{preset: github-contributor, repos: [acme/app]}]"
)

var creating = strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " "

func pushing(refs ...string) string { return pushOf(refs, Task{}) }

func gql(document string) string { return string(graphQLOf(document)) }

func commitOn(branch string) string {
	return gql(`mutation { createCommitOnBranch(input: {branch: {` + branch + `}}) { commit { oid } } }`)
}

// otherWrites are the ways to change main, or some ref that the request does not name.
var otherWrites = [][2]string{
	{pushTo, pushing("refs/heads/main")},
	{pushTo, pushing(ownBranch, "refs/heads/main")},
	{pushTo, pushing(":refs/heads/main")},
	{pushTo, pushing("refs/heads/MAIN")},
	{"POST https://github.com/ACME/app/GIT-receive-pack/", pushing("refs/heads/main")},
	{"POST https://github.com/acme/app/.git/git-receive-pack", pushing("refs/heads/main")},
	{"POST https://github.com/acme/app/elsewhere", pushing("refs/heads/main")},
	{"PATCH" + restOfApp + "/git/refs/heads/main", `{}`},
	{"PATCH" + restOfApp + "/git/refs/heads%2Fmain", `{}`},
	{"PATCH" + restOfApp + ".git/git/refs/heads/main", `{}`},
	{"PATCH https://api.github.com/repositories/7/git/refs/heads/main", `{}`},
	{"DELETE" + restOfApp + "/git/refs/heads/main", ``},
	{"POST" + restOfApp + "/git/refs", `{"ref":"refs/heads/main"}`},
	{"POST" + restOfApp + "/git/refs/", `{"ref":"refs/heads/main"}`},
	{"POST" + restOfApp + "/git/refs?ref=refs/heads/main", `{"ref":"` + ownBranch + `"}`},
	{"PUT" + restOfApp + "/contents/a", `{"branch":"main"}`},
	{"PUT" + restOfApp + "/contents/a", `{}`},
	{"PUT" + restOfApp + "/contents/a", `{"Branch":"agent/tsk_1/fix"}`},
	{"PUT" + restOfApp + "/contents/a", `{"branch":"heads/main"}`},
	{"PUT" + restOfApp + "/contents/a", `{"branch":"agent/tsk_1/../../main"}`},
	{"POST" + restOfApp + "/merges", `{"base":"main","head":"agent/tsk_1/fix"}`},
	{"PUT" + restOfApp + "/pulls/1/merge", `{}`},
	{"POST" + restOfApp + "/branches/agent/tsk_1/fix/rename", `{"new_name":"main"}`},
	{toGraphQL, commitOn(`repositoryNameWithOwner: "acme/app", branchName: "main"`)},
	{toGraphQL, commitOn(`id: "REF_main", repositoryNameWithOwner: "acme/app", branchName: "agent/tsk_1/fix"`)},
	{toGraphQL, commitOn(`id: "REF_main", branchName: "agent/tsk_1/fix"`)},
	{toGraphQL, gql(`mutation { viewer: updateRef(input: {refId: "REF_main"}) { ref { id } } }`)},
	{toGraphQL, gql(`mutation { mergePullRequest(input: {pullRequestId: "1"}) { actor { id } } }`)},
}

func TestNoWayToWriteAnotherBranch(t *testing.T) {
	guarded := stackOf(t, `rules: [{preset: public-internet}, {effect: deny, host: "*", git: {repos: [acme/app], refs: [main]}}]`)
	for _, write := range otherWrites {
		assert.Equal(t, Deny, decided(t, stackOf(t, contributor), write[0], write[1]).Effect, write)
		assert.Equal(t, CodeDeniedByRule, decided(t, guarded, write[0], write[1]).Code, write)
	}
	requireCodes(t, guarded, [][3]string{
		{pushTo, pushing(ownBranch), Allow}, {pushTo, "0000", Allow}, {"POST https://github.com/acme/other/git-receive-pack", pushing("refs/heads/main"), Allow},
		{"POST" + restOfApp + "/issues", "not JSON", Allow}, {"GET" + restOfApp + "/git/refs/heads/main", "", Allow}, {toGraphQL, gql("{ viewer { id } }"), Allow},
	})
}

func TestAContributorWritesItsOwnBranchesAndAsksToOpenAPullRequest(t *testing.T) {
	stack := stackOf(t, contributor)
	requireCodes(t, stack, [][3]string{
		{"GET https://github.com/acme/app.git/info/refs?service=git-receive-pack", "", Allow},
		{"GET https://github.com/acme/other.git/info/refs?service=git-receive-pack", "", CodeNoRule},
		{pushTo, "0000", Allow},
		{pushTo, pushing(ownBranch, ownBranch+"2/deep"), Allow},
		{pushTo, pushing(":" + ownBranch), CodeNoRule},
		{pushTo, pushing("refs/heads/agent/tsk_2/fix"), CodeNoRule},
		{pushTo, pushing("refs/tags/agent/tsk_1/fix"), CodeNoRule},
		{"POST" + restOfApp + "/git/refs", `{"ref":"` + ownBranch + `"}`, Allow},
		{"PATCH" + restOfApp + "/git/refs/heads%2Fagent%2Ftsk_1%2Ffix", `{}`, Allow},
		{"DELETE" + restOfApp + "/git/" + ownBranch, ``, CodeNoRule},
		{"PUT" + restOfApp + "/contents/a/b", `{"branch":"agent/tsk_1/fix"}`, Allow},
		{toGraphQL, commitOn(`repositoryNameWithOwner: "acme/app", branchName: "agent/tsk_1/fix"`), Allow},
		{toGraphQL, commitOn(`repositoryNameWithOwner: "evil/app", branchName: "agent/tsk_1/fix"`), CodeNoRule},
		{toGraphQL, gql(`mutation { createRef(input: {repositoryId: "R_any", name: "` + ownBranch + `"}) { ref { id } } }`), CodeNoRule},
		{toGraphQL, gql(`{ repository(owner: "acme", name: "app") { id } viewer { login } }`), Allow},
		{toGraphQL, gql(`{ repository(owner: "acme", name: "vault") { id } }`), CodeNoRule},
		{toGraphQL, gql(`{ viewer { login: repositories { totalCount } } }`), CodeNoRule},
		{"POST" + restOfApp + "/pulls", `{}`, CodeGated},
		{toGraphQL, gql(`mutation { a: createPullRequest(input: {}) { clientMutationId } }`), CodeGated},
		{"POST https://api.github.com/gists", `{}`, CodeNoRule},
	})
	refused := decided(t, stack, pushTo, pushing("refs/heads/main"))
	assert.Contains(t, refused.Reason, "write refs/heads/main in acme/app")
	assert.Equal(t, []string{"write refs/heads/main in acme/app"}, refused.Tools, "which is all that a person's grant would cover")
	assert.Equal(t, Allow, decided(t, stackOf(t, "rules: ["+refused.Hint.Rule+"]"), pushTo, pushing("refs/heads/main")).Effect)
	assert.Empty(t, Lint(stack[0].Policy))

	requireCodes(t, stackOf(t, `rules: [{preset: github-contributor, host: git.test, repos: ["acme/*"], branches: ["x-*"]}]`), [][3]string{
		{"POST https://git.test/acme/b/git-receive-pack", pushing("refs/heads/x-1"), Allow},
		{"PUT https://git.test/api/v3/repos/acme/b/contents/a", `{"branch":"x-1"}`, Allow},
		{"POST https://git.test/api/graphql", gql(`mutation { createPullRequest { id } }`), CodeGated},
	})
}

func TestAParameterNeverWidensAPattern(t *testing.T) {
	g := &Git{Refs: []string{"refs/heads/" + taskCustomer + "/*"}, Actions: gitActions}
	write := refWrite{ref: "refs/heads/a/b/c", actions: []string{gitWrite}}
	assert.True(t, g.selects(write, Task{Customer: "a"}, true, false))
	for _, customer := range []string{"", "*", "a/b"} {
		assert.False(t, g.selects(write, Task{Customer: customer}, true, false), customer)
		assert.True(t, g.selects(write, Task{Customer: customer}, false, true), customer)
	}
}

var malformedPushes = map[string]string{
	"":                                   "breaks off",
	"00":                                 "breaks off",
	"zzzz":                               "packet format",
	"+009a":                              "packet format",
	"0001":                               "packet format",
	Packet(creating + ownBranch):         "breaks off",
	Packet("x") + "0000":                 "no update",
	Packet(creating+"main") + "0000":     "full name",
	Packet(creating+"refs/a b") + "0000": "full name",
	Packet(creating+"refs/a\n"+creating+"refs/heads/main") + "0000":                "no update",
	Packet(creating+"refs/a/../heads/main") + "0000":                               "full name",
	Packet("push-cert\x00 report-status") + "0000":                                 "signed push",
	Packet(creating+"refs/a\x00 push-options") + "0000":                            "push options",
	Packet(creating+"refs/a") + Packet(creating+"refs/b\x00push-options") + "0000": "no update",
	strings.Repeat(Packet(creating+"refs/a"), 1001) + "0000":                       "more than 1000",
	strings.Repeat(Packet("shallow a"), 1<<17) + "0000":                            "over 1 MiB",
}

func TestMalformedPushesAreRefusedWithAReason(t *testing.T) {
	for body, reason := range malformedPushes {
		d := decided(t, stackOf(t, contributor), pushTo, body, "content-type", pushMedia)
		assert.Equal(t, CodeUnreadableBody, d.Code, "%.80q", body)
		assert.Contains(t, d.Reason, reason, "%.80q", body)
	}
}

func FuzzPush(f *testing.F) {
	for body := range malformedPushes {
		f.Add([]byte(body[:min(len(body), 1000)]))
	}
	f.Add([]byte(Packet("shallow a") + Packet(creating+ownBranch+"\x00 report-status\n") + "0000PACK"))
	f.Fuzz(func(t *testing.T, body []byte) {
		source := bytes.NewReader(body)
		push, err := ReadPush(source)
		if err != nil {
			return
		}
		// It stops at the pack, and each ref is one that git's own hooks would get on one line.
		pack, _ := io.ReadAll(source)
		head := string(body[:len(body)-len(pack)])
		require.True(t, strings.HasSuffix(head, "0000"))
		for _, u := range push.Updates {
			require.Contains(t, head, u.Old+" "+u.New+" "+u.Ref)
			require.Regexp(t, `^refs/[^\x00-\x20]+$`, u.Ref)
		}
	})
}
