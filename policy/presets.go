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

// Preset is a named set of allow rules.
type Preset struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`

	rules []Rule // each named by what follows the preset's name
}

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
	return []Preset{
		{"pip", "Install Python packages from PyPI; no uploads", []Rule{download("files.pythonhosted.org", "pypi.org")}},
		{"npm", "Install packages from the npm registry; no publishing or audit reports", []Rule{npm}},
		{"go", "Download and verify Go modules through the public proxy", []Rule{download(goProxy, "sum.golang.org"), goArchives}},
		{"apt", "Install Debian and Ubuntu packages, over HTTP or HTTPS", []Rule{apt}},
		{presetGit, "Clone and fetch over HTTPS, by default from github.com; no pushing", gitRules([]string{"/**"})},
		{presetInternet, "Any HTTP, HTTPS or WebSocket request to a public host; development tier only", []Rule{internet, sockets}},
	}
})

// gitRules covers the two requests of git's smart protocol that read.
func gitRules(repos []string) []Rule {
	rule := func(name, method, suffix string) Rule {
		var paths []string
		for _, repo := range repos {
			if paths = append(paths, repo+suffix); !strings.HasSuffix(repo, "*") {
				paths = append(paths, repo+".git"+suffix)
			}
		}
		r := Rule{Name: name, Effect: Allow, Hosts: []string{"github.com"}, Methods: []string{method}}
		r.setPaths(paths...)
		return r
	}
	refs := rule("/refs", "GET", "/info/refs")
	refs.Query = map[string][]string{"service": {"git-upload-pack"}}
	fetch := rule("/fetch", "POST", "/git-upload-pack")
	fetch.When, fetch.condition = gitFetch, gitFetchCondition()
	return []Rule{refs, fetch}
}

// A forge's API has paths that end in a file's name, so the path alone could be a write.
const gitFetch = "size(request.query) == 0 && 'content-type' in request.headers && " +
	"request.headers['content-type'] == 'application/x-git-upload-pack-request'"

var gitFetchCondition = sync.OnceValue(func() *condition {
	c, err := compileCondition(gitFetch)
	if err != nil {
		panic(err)
	}
	return c
})

func presetNames() (names []string) {
	for _, preset := range presets() {
		names = append(names, preset.Name)
	}
	return names
}

func (r *reader) preset(n *yaml.Node, f fields) []Rule {
	name := one(r, f["preset"], "preset", oneOf(presetNames()...))
	given, repos := r.destination(n, f), set(r, f["repos"], "repos", parseRepo)
	if name == "" {
		return nil
	}
	if len(repos) > 0 && name != presetGit {
		r.faultAt(f["repos"].Line, "only git-read takes repos; remove the key")
	}
	if len(given.Name) > 200 {
		r.faultAt(f["name"].Line, "name: a preset's is at most 200 bytes")
	}
	return expandPreset(name, given, repos)
}

// expandPreset puts what is given in place of the preset's own values.
func expandPreset(name string, given Rule, repos []string) []Rule {
	rules := slices.Clone(presets()[slices.Index(presetNames(), name)].rules)
	own := string(encode(rules))
	if len(repos) > 0 && name == presetGit {
		rules = gitRules(repos)
	}
	if len(given.Hosts) > 0 {
		rules = slices.DeleteFunc(rules, func(r Rule) bool { return r.Name == redirectRule })
	}
	for i := range rules {
		rule := &rules[i]
		if len(given.Hosts) > 0 {
			rule.Hosts = given.Hosts
		}
		if len(given.Schemes) > 0 {
			rule.Schemes = given.Schemes
		}
		rule.Ports, rule.Marks, rule.line = given.Ports, given.Marks, given.line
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
