package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// What can be done to a ref.
const (
	gitWrite  = "write"
	gitDelete = "delete"
)

var gitActions = []string{gitDelete, gitWrite}

// Git selects changes to refs, by a push or through GitHub's API. An empty list is any.
type Git struct {
	Repos   []string `json:"repos,omitempty"`
	Refs    []string `json:"refs,omitempty"`
	Actions []string `json:"actions"`
}

func (r *reader) git(f fields, effect string) *Git {
	g := &Git{repoNames(set(r, f["repos"], "repos", parseRepo)), set(r, f["refs"], "refs", parseRef), set(r, f["actions"], "actions", oneOf(gitActions...))}
	if g.Actions == nil {
		g.Actions = map[bool][]string{true: {gitWrite}, false: gitActions}[effect == Allow]
	}
	return g
}

func repoNames(paths []string) (names []string) {
	for _, path := range paths {
		names = append(names, strings.TrimPrefix(path, "/"))
	}
	return names
}

const taskID, taskCustomer = "${task.id}", "${task.customer}"

// parseRef takes any name outside refs/ for a branch's.
func parseRef(text string) (string, error) {
	ref := text
	if !strings.HasPrefix(ref, "refs/") {
		ref = "refs/heads/" + ref
	}
	switch plain := strings.NewReplacer(taskID, "x", taskCustomer, "x", "*", "x").Replace(ref); {
	case strings.Contains(plain, "${") || strings.Contains(plain, "$task"):
		return "", fmt.Errorf("%.100q has an unknown parameter; there are %s and %s", text, taskID, taskCustomer)
	case !validRef(plain) || strings.Contains(plain, ","):
		return "", fmt.Errorf(`%.100q cannot name a ref; list them as in [main, "agent/*", "refs/tags/v*"]`, text)
	}
	return ref, nil
}

// fill puts the task's values for a pattern's parameters. One that is missing, or that is more than one plain part of a ref, becomes a NUL.
func (t Task) fill(pattern string) string {
	if !strings.Contains(pattern, "${") {
		return pattern
	}
	usable := func(value string) string {
		if strings.Contains(value, "/") || !validRef("refs/"+value) {
			return "\x00"
		}
		return value
	}
	return strings.NewReplacer(taskID, usable(t.ID), taskCustomer, usable(t.Customer)).Replace(pattern)
}

// refWrite is a request's change to one ref. Its repository or its ref is empty if the request does not tell.
type refWrite struct {
	repo, ref string
	// actions is nil if it changes nothing.
	actions []string
	// prelude is what git sends before a push, and inexact what only a forgiving server would take for what it is.
	prelude, inexact bool
}

func (w refWrite) String() string {
	return fmt.Sprintf("%s %s in %s", strings.Join(w.actions, " or "), cmp.Or(w.ref, "an unnamed ref"), cmp.Or(w.repo, "an unnamed repository"))
}

func (g *Git) selects(w refWrite, task Task, allows, loose bool) bool {
	switch {
	case w.inexact && !loose, !g.hasRepo(w.repo, loose):
		return false
	case w.actions == nil:
		return w.prelude && allows
	case loose && !intersect(w.actions, g.Actions), !loose && !subset(w.actions, g.Actions):
		return false
	case len(g.Refs) == 0 || w.ref == "":
		return len(g.Refs) == 0 || loose
	}
	return slices.ContainsFunc(g.Refs, func(pattern string) bool {
		if pattern = task.fill(pattern); loose {
			pattern = strings.ReplaceAll(pattern, "\x00", "*")
		}
		return matchAny([]string{pattern}, w.ref, loose)
	})
}

func (g *Git) hasRepo(repo string, loose bool) bool {
	if len(g.Repos) == 0 || repo == "" {
		return len(g.Repos) == 0 || loose
	} else if loose {
		return matchAny(g.Repos, repo, true)
	}
	return slices.ContainsFunc(g.Repos, func(pattern string) bool { return splitGlob("/" + pattern).match(strings.Split(repo, "/")) })
}

func (g *Git) contains(inner *Git) bool {
	if g == nil || inner == nil {
		return g == nil
	}
	// A parameter's name is not what it stands for, so no piece of a pattern may match part of it.
	opaque := func(refs []string) []string {
		return strings.Fields(strings.NewReplacer(taskID, "\x01", taskCustomer, "\x02").Replace(strings.Join(refs, " ")))
	}
	repos := len(g.Repos) == 0 || len(inner.Repos) > 0 && !slices.ContainsFunc(inner.Repos, func(pattern string) bool {
		return !slices.Contains(g.Repos, pattern) && (strings.Contains(pattern, "*") || !g.hasRepo(pattern, false))
	})
	return repos && coversAll(opaque(g.Refs), opaque(inner.Refs)) && subset(inner.Actions, g.Actions)
}
