package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

var (
	keyActions   = []string{sdk.ActionPoliciesWrite, sdk.ActionCustomersWrite}
	ownerActions = append([]string{sdk.ActionAccessWrite, sdk.ActionEvidenceManage}, keyActions...)
)

// stocked is a server with one of everything, and inStep the files that match it.
func stocked(t *testing.T, actions []string) *Server {
	p, err := policy.Parse("", []byte(allowing("a.test, b.test")))
	require.NoError(t, err)
	const limit = "rules: [{name: no, effect: deny, host: c.test}]"
	ceiling, err := policy.ParseLimit("", []byte(limit))
	require.NoError(t, err)
	return &Server{
		me:       &sdk.Me{Actions: actions},
		policies: []sdk.Policy{{Name: "p", Digest: p.Digest(), Document: allowing("a.test, b.test")}},
		ceilings: []sdk.Policy{{Name: tenants.TenantCeiling, Digest: ceiling.Digest(), Document: limit}},
		accounts: []sdk.ServiceAccount{{ID: "acc_1", Name: "ci", AccountSettings: tenants.WithDefaults(sdk.AccountSettings{OwnerID: "per_1"})}},
		quotas: []sdk.QuotaStatus{
			{Scope: sdk.ScopeTenant, Subject: "ten_1"}, {Scope: sdk.ScopeAccount, Subject: "acc_1", Quota: sdk.Quota{MaxSessions: new(int64(2))}},
		},
		webhooks: []sdk.Webhook{{ID: "whk_1", WebhookRequest: sdk.WebhookRequest{URL: "https://hooks.test/hush", Sends: "records", Types: []string{"kill,finding"}}}},
	}
}

func inStep() files {
	return files{
		"policies/p.yaml": "# reworded\n" + allowing("b.test, a.test"), "ceiling.yaml": "rules:\n- {name: no, effect: deny, host: c.test}", "accounts.yaml": "ci: {}",
		"quotas.yaml": "accounts: {ci: {max_sessions: 2}}", "webhooks.yaml": "- {url_env: HOOK, types: [finding, kill]}",
	}
}

func planFor(t *testing.T, contents files, server *Server, options Options) (*Plan, error) {
	dir, err := load(t, contents)
	require.NoError(t, err)
	options.Getenv = func(name string) string { return map[string]string{"HOOK": "https://hooks.test/hush"}[name] }
	return NewPlan(dir, server, options)
}

func outline(plan *Plan) (lines []string) {
	for _, item := range plan.Items {
		if item.State != Unchanged {
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(item.State, item.Action, item.Kind, item.Name, map[bool]string{true: "?"}[item.NeedsApproval])), " "))
		}
	}
	return lines
}

func TestPlans(t *testing.T) {
	emptied := files{"policies/p.yaml": "", "policies/.keep": "-", "accounts.yaml": "{}", "quotas.yaml": "{}", "webhooks.yaml": "[]"}
	for name, c := range map[string]struct {
		edits   files // "" removes a file
		actions []string
		options Options
		want    []string
		outcome Outcome
	}{
		"in step":                 {nil, ownerActions, Options{Prune: true}, nil, OutcomeInStep},
		"a key narrows":           {files{"policies/p.yaml": allowing("a.test")}, keyActions, Options{}, []string{"planned update policy p"}, OutcomeDrift},
		"a key widens":            {files{"policies/p.yaml": allowing("z.test"), "ceiling.yaml": "{}"}, keyActions, Options{}, []string{"planned update policy p ?", "planned update ceiling ?"}, OutcomeDrift},
		"a reader cannot write":   {files{"policies/q.yaml": allowing("z.test")}, nil, Options{}, []string{"refused create policy q"}, OutcomeDrift},
		"a key and accounts":      {files{"accounts.yaml": "ci: {tier: red-team}", "quotas.yaml": "{accounts: {ci: {}}, customers: {c: {max_cpus: 1}}}"}, keyActions, Options{}, []string{"refused update account ci", "planned create quota customer c", "refused update quota account ci"}, OutcomeDrift},
		"a tighter ceiling first": {files{"policies/p.yaml": allowing("z.test"), "ceiling.yaml": "rules: [{name: no, effect: deny, hosts: [c.test, d.test]}]"}, ownerActions, Options{}, []string{"planned update ceiling", "planned update policy p"}, OutcomeDrift},
		"other types":             {files{"webhooks.yaml": "- url_env: HOOK"}, ownerActions, Options{}, []string{"planned replace webhook records to hooks.test"}, OutcomeDrift},
		"extras":                  {emptied, ownerActions, Options{}, []string{"extra webhook records to hooks.test", "extra quota account ci", "extra account ci", "extra policy p"}, OutcomeDrift},
		"pruned but for skips":    {emptied, ownerActions, Options{Prune: true, Skip: []string{"webhooks"}}, []string{"planned delete quota account ci", "planned delete account ci", "planned delete policy p"}, OutcomeDrift},
		"no file, no pruning":     {files{"ceiling.yaml": "", "accounts.yaml": ""}, ownerActions, Options{Prune: true}, []string{"unmanaged account ci", "unmanaged ceiling"}, OutcomeInStep},
	} {
		t.Run(name, func(t *testing.T) {
			contents := inStep()
			for name, content := range c.edits {
				if contents[name] = content; content == "" {
					delete(contents, name)
				}
			}
			plan, err := planFor(t, contents, stocked(t, c.actions), c.options)
			require.NoError(t, err)
			assert.Equal(t, c.want, outline(plan))
			assert.Equal(t, c.outcome, plan.Outcome())
			assert.NotContains(t, fmt.Sprint(plan.Lines()), "hush")
		})
	}
}

func TestWhatCannotBeReadIsNotInStep(t *testing.T) {
	server := stocked(t, keyActions)
	server.accounts, server.webhooks, server.unreadable = nil, nil, map[string]string{partAccounts: "no", partWebhooks: "no"}
	plan, err := planFor(t, inStep(), server, Options{Prune: true})
	require.NoError(t, err)
	assert.Equal(t, []string{"unverified accounts", "unverified quotas of accounts", "unverified webhooks"}, outline(plan))
	assert.Equal(t, OutcomeUnverified, plan.Outcome())
}

func TestWhatWillNotBeThereIsAFault(t *testing.T) {
	_, err := planFor(t, files{
		"accounts.yaml": "new: {owner_id: per_2}", "quotas.yaml": "accounts:\n  new: {}\n  ci: {}", "webhooks.yaml": "- url_env: UNSET",
	}, stocked(t, ownerActions), Options{Prune: true})
	assert.Regexp(t, `^accounts.yaml:1: owner_id: "per_2" is not a member.*\nquotas.yaml:3: there will be no service account "ci".*\nwebhooks.yaml:1: url_env: set \$UNSET.*$`, err.Error())
}

func TestARunGoesOnButDeletesNothingAheadOfItsSuccessor(t *testing.T) {
	item := func(action, kind string, err error) *Item {
		return &Item{Action: action, Kind: kind, State: Planned, do: func(context.Context, *sdk.Client, *Item) error { return err }}
	}
	plan := &Plan{Items: []*Item{
		item(Create, "policy", &sdk.Problem{Code: sdk.CodeApprovalRequired}), item(Update, "ceiling", &sdk.Problem{Code: sdk.CodeApprovalDenied}),
		item(Update, "quota", errors.New("no route")), item(Delete, "quota", nil), item(Delete, "policy", nil),
	}}
	plan.Run(t.Context(), &sdk.Client{})
	assert.Equal(t, []string{"pending create policy", "refused update ceiling", "failed update quota", "applied delete quota", "planned delete policy"}, outline(plan))
	assert.Equal(t, OutcomeFailed, plan.Outcome())
}
