package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

const (
	presetContributor = "github-contributor"
	gitHub, gitHubAPI = "github.com", "api.github.com"
)

var errNoRepos = errors.New("github-contributor needs its repositories; in a policy, write {preset: github-contributor, repos: [owner/name]}")

// gitPaths has each repository with and without .git.
func gitPaths(repos []string, suffixes ...string) (paths []string) {
	for _, repo := range repos {
		for _, suffix := range suffixes {
			if paths = append(paths, repo+suffix); !strings.HasSuffix(repo, "*") {
				paths = append(paths, repo+".git"+suffix)
			}
		}
	}
	return paths
}

// A forge's API has paths that end in a file's name, so the path alone could be a write.
var gitFetch = sync.OnceValue(func() Rule {
	return presetRule("/fetch", gitHub, "POST").when("size(request.query) == 0 && 'content-type' in request.headers && " +
		"request.headers['content-type'] == 'application/x-git-upload-pack-request'")
})

// gitRules covers the two requests of git's smart protocol that read.
func gitRules(repos []string) []Rule {
	refs, fetch := presetRule("/refs", gitHub, "GET", gitPaths(repos, "/info/refs")...), gitFetch()
	refs.Query = map[string][]string{"service": {"git-upload-pack"}}
	fetch.setPaths(gitPaths(repos, "/git-upload-pack")...)
	return []Rule{refs, fetch}
}

// gitHubAPIs knows where GitHub Enterprise Server has them, which is any host but GitHub's own.
type gitHubAPIs struct {
	repos         []string
	root, graphQL string
}

func apisOf(given presetOptions) gitHubAPIs {
	apis := gitHubAPIs{given.repos, "", "/graphql"}
	if len(given.Hosts) > 0 && !slices.Contains(given.Hosts, gitHubAPI) {
		apis.root, apis.graphQL = "/api/v3", "/api/graphql"
	}
	if apis.repos == nil {
		apis.repos = []string{"/*/*"}
	}
	return apis
}

func (a gitHubAPIs) paths(suffixes ...string) (paths []string) {
	for _, repo := range a.repos {
		for _, suffix := range suffixes {
			paths = append(paths, a.root+"/repos"+repo+suffix)
		}
	}
	return paths
}

func (a gitHubAPIs) fields(name string, selected GraphQL) Rule {
	r := presetRule(name, gitHubAPI, "POST", a.graphQL)
	r.GraphQL = &selected
	return r
}

func gitHubRead(given presetOptions) []Rule {
	apis := apisOf(given)
	rest := presetRule("/rest", gitHubAPI, "GET HEAD", append(apis.paths("", "/**"), apis.root+"/", apis.root+"/meta", apis.root+"/rate_limit", apis.root+"/user")...)
	rest.EncodedSlashes = true // as in a branch's name
	rules := append(gitRules(apis.repos), rest)
	if given.repos == nil {
		search := presetRule("/search", gitHubAPI, "GET", apis.root+"/search/*")
		return append(rules, search, apis.fields("/graphql", GraphQL{Queries: []string{"*"}}))
	}
	rules = append(rules, apis.fields("/schema", GraphQL{Queries: []string{"__schema", "__type", "__typename", "rateLimit"}}),
		apis.fields("/viewer", GraphQL{Queries: []string{"viewer"}}).when("graphql.selected.all(f, f in ['__typename', 'databaseId', 'id', 'login', 'name'])"))
	for i, repo := range repoNames(given.repos) {
		owner, name, _ := strings.Cut(strings.ReplaceAll(repo+"/*", "**", "*"), "/")
		name, _, _ = strings.Cut(name, "/")
		rules = append(rules, apis.fields(fmt.Sprint("/graphql-", i+1), GraphQL{Queries: []string{"repository"}, Arguments: map[string][]string{"owner": {owner}, "name": {name}}}))
	}
	return rules
}

func gitHubContributor(given presetOptions) []Rule {
	apis := apisOf(given)
	own := &Git{Repos: repoNames(apis.repos), Refs: given.branches, Actions: []string{gitWrite}}
	if own.Refs == nil {
		own.Refs = []string{"refs/heads/agent/" + taskID + "/*"}
	}
	push := presetRule("/push", gitHub, "GET POST", gitPaths(apis.repos, "/info/refs", "/git-receive-pack")...)
	write := presetRule("/write", gitHubAPI, "DELETE PATCH POST PUT", append(apis.paths("/git/refs", "/git/refs/**", "/contents/**", "/merges"), apis.graphQL)...)
	push.Git, write.Git, write.EncodedSlashes = own, own, true
	// No ref leads to these until one of the two above lets it.
	objects := presetRule("/objects", gitHubAPI, "POST", apis.paths("/git/blobs", "/git/commits", "/git/trees")...)
	rules := append(gitHubRead(given), push, write, objects)
	for _, opening := range []Rule{
		presetRule("/pull-request", gitHubAPI, "POST", apis.paths("/pulls")...), apis.fields("/pull-request-graphql", GraphQL{Mutations: []string{"createPullRequest"}}),
	} {
		gate := opening
		gate.Effect, gate.Approval = "", given.Approval
		rules = append(rules, opening, gate)
	}
	return rules
}
