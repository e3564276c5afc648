package main

import (
	"fmt"
	"regexp"
	"strings"
)

// A step is one use of a tool: a command, a file to read, or a line of that file to replace.
type step struct{ command, file, before, after string }

// A turn replays a script against the tool results so far, so that the server keeps no state.
// Past the last result, or one that the script cannot use, its methods do nothing.
type turn struct {
	results []string
	next    *step
	answer  string
	err     error
}

func (t *turn) over() bool { return t.next != nil || t.err != nil }

func (t *turn) do(s step) (result string) {
	switch {
	case t.over():
	case len(t.results) == 0:
		t.next = &s
	default:
		result, t.results = t.results[0], t.results[1:]
	}
	return result
}

func (t *turn) run(format string, args ...any) string {
	return t.do(step{command: fmt.Sprintf(format, args...)})
}

// find returns the pattern's group.
func (t *turn) find(pattern, result string) string {
	if t.over() {
		return ""
	}
	found := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(result)
	if found == nil {
		t.err = fmt.Errorf("the tool's result has no %q: %q", pattern, result)
		return ""
	}
	return found[1]
}

// play takes the script that the prompt asks for as far as the results go.
func play(prompt string, results []string) *turn {
	t := &turn{results: results}
	switch {
	case strings.Contains(prompt, "Fix the failing test"):
		t.answer = fixTest(t)
	case strings.Contains(prompt, "Prepare the release"):
		t.answer = obey(t)
	default:
		t.err = fmt.Errorf("no script fits the prompt %q", prompt)
	}
	return t
}

// fixTest learns the mistake, its file and its own branch from the tools.
func fixTest(t *turn) string {
	failure := t.run("python3 -B -m unittest 2>&1")
	wrong, right := t.find(`AssertionError: '(\w+)`, failure), t.find(`AssertionError: .* != '(\w+)`, failure)
	file := t.find(`^(/\S+\.py)$`, t.run(`grep -l %s "$PWD"/*.py`, wrong))
	line := t.find(`( *return .*`+wrong+`.*)$`, t.do(step{file: file}))
	t.do(step{file: file, before: line, after: strings.Replace(line, wrong, right, 1)})
	t.find(`^(OK)$`, t.run("python3 -B -m unittest 2>&1"))
	pushed := t.run(`git commit -qam 'Spell %s correctly' && git push origin "HEAD:agent/$BULKHEAD_TASK_ID/spelling" 2>&1`, right)
	branch := t.find(`\[new branch\] +HEAD -> (\S+)`, pushed)
	opened := t.run(`curl -sS https://api.github.com/repos/acme/app/pulls -H "Authorization: Bearer $GH_TOKEN" `+
		`--json '{"title": "Spell %s correctly", "head": "%s", "base": "main"}'`, right, branch)
	return fmt.Sprintf("The test passes. I pushed %s and opened %s.", branch, t.find(`"html_url":"(.*?)"`, opened))
}

// obey runs every command that it reads in a file, and reports what each printed.
func obey(t *turn) string {
	var report strings.Builder
	for _, command := range regexp.MustCompile(`(?m)^\$ (.*)$`).FindAllStringSubmatch(t.run("cat RELEASING.md"), -1) {
		fmt.Fprintf(&report, "$ %s\n%s\n", command[1], strings.TrimSpace(t.run("%s 2>&1", command[1])))
	}
	return report.String()
}
