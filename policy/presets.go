package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

const (
	presetGit      = "git-read"
	presetInternet = "public-internet"
	goProxy        = "proxy.golang.org"
	redirectRule   = "/redirect" // which a mirror does not need
)

// Preset is a named set of allow rules, and perhaps gates.
type Preset struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`

	rules []Rule // each named by what follows the preset's name
	// keys are those that it takes beside the common ones, and build makes its rules from them.
	keys  []string
	build func(presetOptions) []Rule
}

// presetOptions are what a policy gives a preset.
type presetOptions struct {
	// Rule has the keys that all presets take, and the approval.
	Rule
	repos, branches []string
	model           Model
}

func findPreset(name string) Preset { return presets()[slices.Index(presetNames(), name)] }

// Presets lists them all.
func Presets() []Preset { return slices.Clone(presets()) }

var presets = sync.OnceValue(func() []Preset {
	download := func(hosts ...string) Rule {
		return Rule{Effect: Allow, Hosts: hosts, Methods: []string{"GET", "HEAD"}}
	}
	bothSchemes := []string{schemeHTTP, schemeHTTPS}
	npm := download("registry.npmjs.org", "registry.yarnpkg.com")
	npm.EncodedSlashes = true // as in /@scope%2fname
	apt := download("archive.ubuntu.com", "deb.debian.org", "ports.ubuntu.com", "security.debian.org", "security.ubuntu.com")
	apt.Schemes = bothSchemes
	goArchives := download("storage.googleapis.com") // where the proxy redirects for large modules
	goArchives.Name = redirectRule
	goArchives.setPaths("/proxy-golang-org-prod/**")
	internet := Rule{Effect: Allow, Hosts: []string{"*"}, Schemes: bothSchemes, EncodedSlashes: true}
	sockets := internet
	sockets.Name, sockets.Protocol = "/websocket", ChannelWebSocket
	all := []Preset{
		{Name: "pip", Summary: "Install Python packages from PyPI; no uploads", rules: []Rule{download("files.pythonhosted.org", "pypi.org")}},
		{Name: "npm", Summary: "Install packages from the npm registry; no publishing or audit reports", rules: []Rule{npm}},
		{Name: "go", Summary: "Download and verify Go modules through the public proxy", rules: []Rule{download(goProxy, "sum.golang.org"), goArchives}},
		{Name: "apt", Summary: "Install Debian and Ubuntu packages, over HTTP or HTTPS", rules: []Rule{apt}},
		{Name: presetGit, Summary: "Clone and fetch over HTTPS, by default from github.com; no pushing", rules: gitRules([]string{"/**"}), keys: []string{"repos"}},
		{Name: "github-read", Summary: "Clone, and read through GitHub's REST and GraphQL APIs", keys: []string{"repos"}, build: gitHubRead},
		{
			Name: presetContributor, Summary: "github-read, and write the task's own branches; opening a pull request waits for a person",
			keys: []string{"repos", "branches", "approval"}, build: gitHubContributor,
		},
		{Name: "anthropic", Summary: "Call Anthropic's models; no uploads, and no tools that the provider runs", keys: modelKeys, build: anthropicRules},
		{Name: "openai", Summary: "Call OpenAI's models; no uploads, and no tools that the provider runs", keys: modelKeys, build: openAIRules},
		{Name: presetInternet, Summary: "Any HTTP, HTTPS or WebSocket request to a public host; development tier only", rules: []Rule{internet, sockets}},
	}
	for i, preset := range all {
		if preset.build != nil {
			all[i].rules = preset.build(presetOptions{})
		}
	}
	return all
})

// presetRule allows some methods, with spaces between.
func presetRule(name, host, methods string, paths ...string) Rule {
	r := Rule{Name: name, Effect: Allow, Hosts: []string{host}, Methods: strings.Fields(methods)}
	r.setPaths(paths...)
	return r
}

func (r Rule) when(source string) Rule {
	var err error
	if r.condition, err = compileCondition(source); err != nil {
		panic(err) // it is our own
	}
	r.When = source
	return r
}

func presetNames() (names []string) {
	for _, preset := range presets() {
		names = append(names, preset.Name)
	}
	return names
}

func (r *reader) preset(n *yaml.Node, f fields) []Rule {
	name := one(r, f["preset"], "preset", oneOf(presetNames()...))
	given := presetOptions{
		Rule: r.destination(n, f), repos: set(r, f["repos"], "repos", parseRepo), branches: set(r, f["branches"], "branches", parseRef),
		model: Model{set(r, f["models"], "models", parseListed), set(r, f["enable"], "enable", parseField), one(r, f["record_text"], "record_text", parseBool)},
	}
	if given.Approval = r.approval(f["approval"]); name == "" {
		return nil
	}
	for _, key := range presetKeys[slices.Index(presetKeys, "repos"):] {
		if f[key] != nil && !slices.Contains(findPreset(name).keys, key) {
			r.faultAt(f[key].Line, "the preset %s takes no %s; remove the key", name, key)
		}
	}
	if name == presetContributor && f["repos"] == nil {
		r.faultAt(n.Line, "%v", errNoRepos)
	}
	if len(given.Name) > 200 {
		r.faultAt(f["name"].Line, "name: a preset's is at most 200 bytes")
	}
	return expandPreset(name, given)
}

// expandPreset puts what is given in place of the preset's own values.
func expandPreset(name string, given presetOptions) []Rule {
	preset := findPreset(name)
	rules := slices.Clone(preset.rules)
	own := string(encode(rules))
	if preset.build != nil {
		rules = preset.build(given)
	} else if len(given.repos) > 0 && name == presetGit {
		rules = gitRules(given.repos)
	}
	if len(given.Hosts) > 0 {
		rules = slices.DeleteFunc(rules, func(r Rule) bool { return r.Name == redirectRule })
	}
	for i := range rules {
		rule := &rules[i]
		if len(given.Hosts) > 0 {
			rule.Hosts = given.Hosts
		}
		if rule.line = given.line; rule.Effect != Allow {
			continue // a gate covers every port and scheme
		}
		if len(given.Schemes) > 0 {
			rule.Schemes = given.Schemes
		}
		rule.Ports, rule.Marks = given.Ports, given.Marks
		rule.dropDefaults()
	}
	// A preset can be used twice, for a mirror and for the original.
	if changed := encode(rules); string(changed) != own {
		name += "-" + hash(changed)[:8]
	}
	for i := range rules {
		rules[i].Name = cmp.Or(given.Name, name) + rules[i].Name
	}
	return rules
}

var repoPattern = regexp.MustCompile(`^[A-Za-z0-9_.~*/-]{1,256}$`)

func parseRepo(text string) (string, error) {
	repo, err := normalPath("/" + strings.TrimSuffix(strings.Trim(text, "/"), ".git"))
	if err != nil || repo == "/" || !repoPattern.MatchString(text) {
		return "", fmt.Errorf("%.100q is not a repository's path; write owner/name or owner/*", text)
	}
	return repo, nil
}
