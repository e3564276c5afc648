package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// recipe is a template as E2B's clients describe it.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       map[string]json.RawMessage
	StartCmd, ReadyCmd      string
	Force                   bool
	Steps                   []step
}

type step struct {
	Type, FilesHash string
	Args            []string
	Force           bool
	// These three have had their effect in the client.
	ForceUpload, ResolveSymlinks, Gzip bool
}

func (r recipe) forced() bool {
	return r.Force || slices.ContainsFunc(r.Steps, func(s step) bool { return s.Force })
}

// parent is the template that it is built on, or empty for a registry's image.
func (r recipe) parent() string {
	switch strings.TrimSuffix(r.FromImage, ":latest") {
	case "e2bdev/base":
		return sdk.TemplateBase
	case "e2bdev/code-interpreter":
		return sdk.TemplateCodeInterpreter
	default:
		return templateName(r.FromTemplate)
	}
}

// plainWord can stand in a Dockerfile as it is.
var plainWord = regexp.MustCompile(`^[\w.:/@-]*$`)

// dockerfile takes the parent's user. The files of the nth hash must be in the context's directory n.
func (r recipe) dockerfile(user string) (_ string, hashes []string, _ error) {
	from := cmp.Or(r.parent(), r.FromImage)
	if r.FromImageRegistry != nil {
		return "", nil, unsupported("fromImageRegistry", "make a template of the image with `bulkhead template build --registry-secret`, and build from that")
	} else if from == "" || !plainWord.MatchString(from) {
		return "", nil, problem.Invalid("fromImage", "give an image or a template")
	}
	lines := []string{"FROM " + from}
	for i, s := range r.Steps {
		line, err := s.instruction(user, len(hashes))
		if err != nil {
			return "", nil, problem.Invalid(fmt.Sprintf("steps[%d]", i), "%v", err)
		} else if lines = append(lines, line); s.Type == "USER" {
			user = s.Args[0]
		} else if s.Type == "COPY" {
			hashes = append(hashes, s.FilesHash)
		}
	}
	return strings.Join(lines, "\n") + "\n", hashes, nil
}

// expanding quotes a value in which only variables mean anything, and literal one in which nothing does.
var (
	expanding = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	literal   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`)
)

func quote(escapes *strings.Replacer, value string) string { return `"` + escapes.Replace(value) + `"` }

func (s step) instruction(user string, directory int) (string, error) {
	args := append(slices.Clone(s.Args), "", "", "", "")
	if args[0] == "" {
		return "", errors.New("it has no argument")
	} else if s.Type != "RUN" && strings.ContainsAny(strings.Join(args, ""), "\r\n") {
		return "", errors.New("only a command can have a line break")
	}
	switch s.Type {
	case "RUN":
		return withFlags("RUN", []string{"/bin/bash", "-l", "-c", args[0]}, "user", args[1])
	case "COPY":
		owner := cmp.Or(args[2], user)
		if owner != "" && !strings.Contains(owner, ":") && strings.Trim(owner, "0123456789") != "" {
			owner += ":" // with the user's own group
		}
		source := path.Join(strconv.Itoa(directory), path.Join("/", args[0]))
		return withFlags("COPY", []string{quote(literal, source), quote(literal, args[1])}, "chown", owner, "chmod", args[3])
	case "ENV":
		line := "ENV"
		for pair := range slices.Chunk(s.Args, 2) {
			if len(pair) != 2 || pair[0] == "" || !plainWord.MatchString(pair[0]) {
				return "", errors.New("it takes plain names, each with a value")
			}
			line += " " + pair[0] + "=" + quote(expanding, pair[1])
		}
		return line, nil
	case "WORKDIR", "USER":
		return s.Type + " " + quote(literal, args[0]), nil
	default:
		return "", fmt.Errorf("%.20q is not a type of step", s.Type)
	}
}

// withFlags takes names and values, and leaves out those that are empty.
func withFlags(name string, words []string, flags ...string) (string, error) {
	for flag := range slices.Chunk(flags, 2) {
		if !plainWord.MatchString(flag[1]) {
			return "", fmt.Errorf("%.40q is not a plain %s", flag[1], flag[0])
		} else if flag[1] != "" {
			name += " --" + flag[0] + "=" + flag[1]
		}
	}
	encoded, err := json.Marshal(words)
	return name + " " + string(encoded), err
}
