package e2e

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/apply"
	commands "github.com/bulkhead-sandbox/bulkhead/internal/cli"
	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// example is a fenced block of the manual. One marked not-run needs what a test cannot have, or has a test of its own.
type example struct {
	page, language, text string
	run                  bool
}

var fenced = regexp.MustCompile("(?ms)^```(\\w*)( not-run)?\n(.*?)^```$")

func manualPages(t *testing.T) []string {
	return append(must(filepath.Glob("../docs/*.md"))(t), "../README.md", "../CONTRIBUTING.md", "../SECURITY.md")
}

func examplesIn(t *testing.T, language string) (found []example) {
	for _, page := range manualPages(t) {
		for _, block := range fenced.FindAllStringSubmatch(string(must(os.ReadFile(page))(t)), -1) {
			if block[1] == language {
				found = append(found, example{strings.TrimSuffix(filepath.Base(page), ".md"), language, block[3], block[2] == ""})
			}
		}
	}
	require.NotEmpty(t, found, language)
	return found
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link, heading, unkept := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^a-z0-9 _-]`)
	readme := string(must(os.ReadFile("../README.md"))(t))
	for _, page := range manualPages(t) {
		if strings.HasPrefix(page, "../docs/") {
			assert.Contains(t, readme, "("+page[3:]+")", "the README's table lacks a page")
		}
		for _, found := range link.FindAllStringSubmatch(fenced.ReplaceAllString(string(must(os.ReadFile(page))(t)), ""), -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, page) || found[2] == "" {
				continue
			}
			assert.True(t, slices.ContainsFunc(heading.FindAllStringSubmatch(string(must(os.ReadFile(target))(t)), -1), func(h []string) bool {
				return strings.ReplaceAll(unkept.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == found[2]
			}), "%s: %s", page, found[0])
		}
	}
}

// This covers what is not run too: blocks that are marked so, and commands in the prose.
func TestTheManualNamesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	call, word := regexp.MustCompile("(?m)(?:^|[`(/]|(?:sudo|--|\\||&&) )bulkhead ([a-z][^`|)&\n]*)"), regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
	root, checked := commands.Commands(), 0
	root.InitDefaultCompletionCmd()
	for _, page := range manualPages(t) {
		for _, found := range call.FindAllStringSubmatch(strings.ReplaceAll(string(must(os.ReadFile(page))(t)), "\\\n", ""), -1) {
			line, _, _ := strings.Cut(found[1], " #")
			if line, _, _ = strings.Cut(line, " -- "); line == "export v1" { // a line of the evidence format
				continue
			}
			command, rest, err := root.Find(word.FindAllString(line, -1))
			if checked++; !assert.NoError(t, err, "%s: %s", page, line) {
				continue
			}
			for _, argument := range rest {
				if name, long := strings.CutPrefix(strings.Trim(argument, "[]"), "--"); long && name != "help" && name != "version" {
					assert.NotNil(t, command.Flag(name), "%s: %s has no --%s", page, command.CommandPath(), name)
				}
			}
		}
	}
	assert.Greater(t, checked, 200)
}

func TestTheManualsYAMLIsRead(t *testing.T) {
	for _, e := range examplesIn(t, "yaml") {
		if !e.run {
			continue
		}
		source, dir := []byte(strings.ReplaceAll(e.text, "ten_…", "ten_"+strings.Repeat("0", 24))), t.TempDir()
		write := func(name string) string {
			path := filepath.Join(dir, name, name)
			require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, source, 0o600))
			return path
		}
		readings := []error{
			failure(policy.Parse("policy", source)), failure(policy.Parse("part of a policy", []byte(development(e.text)))),
			failure(policy.Parse("part of a strict one", []byte("version: 1\ntier: assurance\n"+e.text))),
			failure(policy.ParseClaim("claim", source)), failure(config.Load(write("config.yaml"))),
			failure(policy.RunTests(must(policy.Parse("p", []byte(noEgress)))(t), "tests", source)),
		}
		for _, name := range []string{"accounts.yaml", "quotas.yaml", "webhooks.yaml"} {
			readings = append(readings, failure(apply.Load(filepath.Dir(write(name)))))
		}
		assert.True(t, slices.Contains(readings, nil), "%s:\n%s\n%v", e.page, e.text, readings)
	}
}

func TestTheManualsGoCompiles(t *testing.T) {
	files := token.NewFileSet()
	imports := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(strings.TrimSpace(string(must(exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output())(t))))
	})
	for _, e := range examplesIn(t, "go") {
		file := must(parser.ParseFile(files, e.page, `package p; import ("context"; "fmt"; "log"; "github.com/bulkhead-sandbox/bulkhead/sdk")
			func _(ctx context.Context, client *sdk.Client, approvalID string) { {`+e.text+`} }`, 0))(t)
		checker := types.Config{Importer: imports, Error: func(err error) { assert.ErrorContains(t, err, "not used") }}
		_, _ = checker.Check("p", files, []*ast.File{file}, nil)
	}
}
