package policy

import (
	"regexp"
	"slices"
	"strings"
)

// route is how a request could change refs, as far as its head tells.
type route struct {
	refWrite
	reading Reading
	graphQL bool
	// refKey is where the body names the ref, or else with branch the branch.
	refKey string
	branch bool
}

var (
	// A repository can also be named by its number, which says nothing to a rule.
	restPath  = regexp.MustCompile(`^(?:/api/v3)?/(?:repos/([^/]+/[^/]+)|repositories/[^/]+)/(.+)$`)
	pushPath  = regexp.MustCompile(`^/(.+)/(git-receive-pack|info/refs)$`)
	dotGit    = regexp.MustCompile(`(?i)(/?\.git|[. ])+$`)
	untoldRef = regexp.MustCompile(`^(pulls/[^/]+/(merge|update-branch)|branches/.+/rename|releases(/[0-9]+)?|import)$`)
)

func (s *subject) route() route {
	if s.routed == nil {
		s.routed = &route{}
		if s.path != nil {
			if *s.routed = s.routeAt(s.path.decoded); !s.routed.found() {
				*s.routed = s.routeAt("/" + strings.Join(s.path.loose[len(s.path.loose)-1], "/"))
				s.routed.inexact = true
			}
		}
	}
	return *s.routed
}

func (r route) found() bool { return r.actions != nil || r.prelude || r.graphQL }

func (s *subject) routeAt(path string) (r route) {
	reads := slices.Contains([]string{"GET", "HEAD", "OPTIONS"}, s.Method)
	if found := restPath.FindStringSubmatch(path); found != nil && !reads {
		if r = restRoute(s.Method, found[2]); r.found() {
			r.repo = dotGit.ReplaceAllString(found[1], "")
			// GitHub reads parameters from the query too.
			if r.inexact = r.repo != found[1]; s.Query != "" {
				r.ref, r.refKey = "", ""
			}
			return r
		}
	}
	found := pushPath.FindStringSubmatch(path)
	if found != nil {
		r.repo = dotGit.ReplaceAllString(found[1], "")
		r.inexact = s.path.encodedSlash || r.repo != strings.TrimSuffix(found[1], ".git")
	}
	switch media := s.Headers["content-type"]; {
	case found != nil && found[2] == "info/refs" && s.Method == "GET":
		r.prelude = s.Query == "service=git-receive-pack"
	case !reads && (found != nil || strings.Contains(fold(media), "git-receive-pack")):
		r.prelude, r.reading = true, AsPush
		r.inexact = r.inexact || found == nil || found[2] == "info/refs" || s.Method != "POST" || media != pushMedia || s.Query != ""
	case strings.HasSuffix(path, "/graphql"):
		r.graphQL, r.reading = true, AsJSON
	}
	return r
}

// restRoute takes what follows the repository in a path of GitHub's REST API.
func restRoute(method, rest string) (r route) {
	r.actions = []string{gitWrite}
	switch {
	case strings.HasPrefix(rest, "git/refs/") && rest != "git/refs/":
		if ref := strings.TrimPrefix(rest, "git/"); validRef(ref) {
			r.ref = ref
		}
		if method == "DELETE" {
			r.actions = []string{gitDelete}
		}
	case rest == "git/refs":
		r.refKey = "ref"
	case strings.HasPrefix(rest, "contents/") || rest == "merge-upstream":
		r.refKey, r.branch = "branch", true
	case rest == "merges":
		r.refKey, r.branch = "base", true
	case untoldRef.MatchString(rest):
		r.actions = gitActions
	default:
		return route{}
	}
	if r.refKey != "" {
		r.reading = AsJSON
	}
	return r
}

// refIn returns the ref that a value names, or "" unless it surely does.
func refIn(value any, branch bool) string {
	ref, _ := value.(string)
	if branch && !strings.HasPrefix(ref, "refs/") && !strings.HasPrefix(ref, "heads/") {
		ref = "refs/heads/" + ref
	} else if branch {
		return ""
	}
	if !validRef(ref) {
		return ""
	}
	return ref
}

// updates has a message for each ref of a push.
func (s *subject) updates() (messages []message) {
	if s.Body != nil && s.Body.Push != nil {
		for i := range s.Body.Push.Updates {
			messages = append(messages, message{update: &s.Body.Push.Updates[i]})
		}
	}
	return messages
}

// writeIn returns what one message of the body does to a ref.
func (s *subject) writeIn(m *message) refWrite {
	r := s.route()
	switch w := r.refWrite; {
	case m.update != nil:
		w.ref, w.actions = m.update.Ref, []string{map[bool]string{true: gitDelete, false: gitWrite}[m.update.deletes()]}
		return w
	case r.graphQL && m.field != nil && m.field.operation == operationMutation:
		w = mutationWrite(m.field)
		w.inexact = w.inexact || r.inexact
		return w
	case r.refKey != "":
		w.ref = refIn(valueAt(s.json, r.refKey), r.branch)
		return w
	default:
		return w
	}
}

// mutationWrite knows GitHub's schema, in which most mutations name their ref only by an ID.
func mutationWrite(f *field) (w refWrite) {
	input := f.arguments.fields["input"]
	switch f.name {
	case "createCommitOnBranch":
		if branch, _ := valueAt(input, "branch").(object); len(branch.fields) == 2 && branch.fields["repositoryNameWithOwner"] != nil { // any other would be an ID
			repo, _ := branch.fields["repositoryNameWithOwner"].(string)
			w.repo, w.ref = dotGit.ReplaceAllString(repo, ""), refIn(branch.fields["branchName"], true)
			w.inexact = w.repo != repo
		}
	case "createRef":
		w.ref = refIn(valueAt(input, "name"), false)
	case "mergeBranch":
		w.ref = refIn(valueAt(input, "base"), true)
	case "updateRef", "mergePullRequest", "enablePullRequestAutoMerge", "enqueuePullRequest", "updatePullRequestBranch", "revertPullRequest", "createLinkedBranch":
	case "deleteRef":
		return refWrite{actions: []string{gitDelete}}
	case "updateRefs":
		return refWrite{actions: gitActions}
	default:
		return w
	}
	w.actions = []string{gitWrite}
	return w
}
