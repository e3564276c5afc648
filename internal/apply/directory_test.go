package apply

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type files map[string]string

// load works in the directory, so that faults have short names.
func load(t *testing.T, contents files) (*Directory, error) {
	t.Chdir(t.TempDir())
	for name, content := range contents {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	return Load(".")
}

func allowing(hosts string) string {
	return "version: 1\ntier: development\nrules: [{name: r, effect: allow, hosts: [" + hosts + "]}]\n"
}

func TestTheExampleLoads(t *testing.T) {
	dir, err := Load("../../examples/tenant")
	require.NoError(t, err)
	assert.Len(t, dir.has, len(Parts))
}

func TestFaultsNameFileLineAndCause(t *testing.T) {
	for _, c := range []struct{ name, content, fault string }{
		{"accounts.yaml", "ci:\n  teir: assurance", `:2: an account has no key "teir"; did you mean "tier"?`},
		{"accounts.yaml", "ci: {}\nci: {}", `:2: "ci" is already given on line 1`},
		{"accounts.yaml", "ci: {}\n---\nother: {}", ":2: a second document"},
		{"accounts.yaml", "# nothing\n", ":1: the file is empty"},
		{"accounts.yaml", "a: {}\nb_c:\n  tier: assurance", `:2: name: "b_c" must be`},
		{"accounts.yaml", "ci:\n  scopes:\n  - access:write", `:3: scopes: there is no "access:write"`},
		{"accounts.yaml", "ci:\n  policies: a, b", ":2: policies: \"a, b\" is neither"},
		{"accounts.yaml", "ci:\n  policies:\n", ":2: policies has no value"},
		{"accounts.yaml", "- ci", ":1: the accounts must be keys with values"},
		{"quotas.yaml", "customers:\n  c: {max_sessions: 1.5}", `:2: max_sessions: "1.5" is not a whole number`},
		{"quotas.yaml", "customers:\n  c: {max_sessions: 010}", `:2: max_sessions: "010"`},
		{"quotas.yaml", "customers:\n  c: {max_cpus: -1}", `:2: max_cpus: "-1" is not a number`},
		{"quotas.yaml", "customers:\n  c:\n    max_cpus:", ":3: max_cpus has no value"},
		{"quotas.yaml", "tenant: {max_sessions: 1}", `:1: the quota file has no key "tenant"`},
		{"webhooks.yaml", "- url: hooks.test", ":1: url must be"},
		{"webhooks.yaml", "- sends: ocsf", ":1: a webhook needs url or url_env"},
		{"webhooks.yaml", "- url: https://hooks.test\n  types: [nonsense]", `:2: types: "nonsense" is no type`},
		{"webhooks.yaml", "- url: https://hooks.test\n  types: []", ":2: types is an empty list"},
		{"webhooks.yaml", "- {url: https://hooks.test, sends: checkpoints, types: kill}", ":1: a checkpoint covers"},
		{"webhooks.yaml", "- url: https://hooks.test\n- url: https://hooks.test", ":2: the webhook on line 1"},
		{"ceiling.yaml", "secrets: [a]", ":1: a ceiling or narrowing cannot set secrets"},
		{"policies/p.yaml", "version: 1", ":1: tier is missing"},
		{"policies/default.yaml", allowing("a.test"), ": the policy default is built in"},
		{"policies/p copy.yaml", allowing("a.test"), ": a policy's name must be"},
		{"policies/p.tests.yaml", "tests: []", `: there is no policy "p"`},
		{"policies/p.yaml.txt", allowing("a.test"), ": this would not be applied"},
		{"policies.yaml", "{}", ": this would not be applied"},
		{"quota.yaml", "{}", ": this would not be applied"},
	} {
		t.Run(c.name+c.fault, func(t *testing.T) {
			_, err := load(t, files{c.name: c.content})
			assert.ErrorContains(t, err, c.name+c.fault)
		})
	}
}

func TestAllFaultsAreReportedAtOnce(t *testing.T) {
	_, err := load(t, files{
		"accounts.yaml": "{}", "accounts.yml": "{}", "policies/team/p.yaml": allowing("a.test"), "README.md": "notes", ".gitignore": "*~",
		"policies/p.yaml": allowing("a.test"), "policies/p.tests.yaml": "tests:\n- {request: GET https://b.test/, expect: allow}",
	})
	assert.Regexp(t, `^accounts.yml: accounts.yaml has the same name.*\npolicies/team: this folder.*\npolicies/p.tests.yaml:2: .*$`, err.Error())
	_, err = load(t, files{"README.md": "notes"})
	assert.ErrorContains(t, err, "nothing here to apply")
	_, err = Load("missing")
	assert.EqualError(t, err, "missing: no such file or directory")
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	const plain = "customers:\n  Müller: {max_sessions: 0, max_cpus: 0.5}\n"
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for _, content := range []string{plain, "\ufeff" + windows, wide, "---\n" + plain, `{"customers": {"Müller": {"max_sessions": 0, "max_cpus": 0.5}}}`} {
		dir, err := load(t, files{"quotas.yaml": content})
		require.NoError(t, err)
		assert.Equal(t, sdk.QuotaRequest{Scope: "customer", Subject: "Müller", Quota: sdk.Quota{MaxSessions: new(int64(0)), MaxCPUs: new(0.5)}}, dir.quotas[0].QuotaRequest)
	}
}

func TestAnEmptyListIsNotTheDefault(t *testing.T) {
	dir, err := load(t, files{"accounts.yaml": "a: {}\nb: {scopes: [], policies: []}"})
	require.NoError(t, err)
	assert.Equal(t, []string{"default"}, dir.accounts[0].Policies)
	assert.Equal(t, sdk.AccountSettings{Tier: "development", Scopes: []string{}, Policies: []string{}, Secrets: []string{}}, dir.accounts[1].AccountSettings)
}
