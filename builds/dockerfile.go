package builds

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
)

const (
	maxInstructions, maxWords = 500, 5000
	// maxExpanded bounds all of a build's words together, and maxExpanding what one could come to.
	maxExpanded, maxExpanding = 1 << 20, 16 << 20
)

// With these, a short word can take any amount of memory or time.
var patternExpansion = regexp.MustCompile(`\$\{[\pL\pN_]*[/#%]`)

// instruction is one of a Dockerfile's, with its variables still unexpanded.
type instruction struct {
	name, text string
	line       int
	// words are in pairs for ENV. A RUN has one, unless it is an argv.
	words []string
	argv  bool
	flags map[string]string
}

type dockerfile struct {
	instructions    []instruction
	lexer           *shell.Lex
	words, expanded int
}

// insteads say what takes the place of an instruction that is not supported.
var insteads = map[string]string{
	"CMD":         "give the template a start command",
	"ENTRYPOINT":  "give the template a start command",
	"HEALTHCHECK": "give the template a ready command",
	"EXPOSE":      "list the port under ports in the policy",
	"VOLUME":      "attach a volume when the session is created",
	"ADD":         "use COPY, or RUN with curl or tar",
	"SHELL":       `name the shell in each RUN, as in RUN ["bash", "-c", "…"]`,
}

var (
	supported      = []string{"FROM", "RUN", "COPY", "ENV", "ARG", "WORKDIR", "USER"}
	supportedFlags = map[string][]string{"COPY": {"chown", "chmod"}, "RUN": {"user"}}
)

func parseDockerfile(source string) (*dockerfile, error) {
	if strings.Contains(source, "\x00") {
		return nil, problem.Invalid("dockerfile", "it has NUL bytes; save it as UTF-8")
	}
	parsed, err := parser.Parse(strings.NewReader(source))
	if err != nil {
		return nil, problem.Invalid("dockerfile", "%.300s", err)
	} else if len(parsed.AST.Children) > maxInstructions {
		return nil, problem.Invalid("dockerfile", "it has more than %d instructions", maxInstructions)
	}
	file, begun := &dockerfile{lexer: shell.NewLex(parsed.EscapeToken)}, false
	for _, node := range parsed.AST.Children {
		in, err := readInstruction(node)
		switch file.words += len(in.words); {
		case err != nil:
		case file.words > maxWords:
			err = fmt.Errorf("the instructions have more than %d words in all", maxWords)
		case in.name == "FROM" && begun:
			err = errors.New("a build has one stage; make a template of the first, and build FROM that")
		case in.name != "FROM" && in.name != "ARG" && !begun:
			err = fmt.Errorf("%s must come after FROM", in.name)
		}
		if err != nil {
			return nil, problem.Invalid("dockerfile", "line %d: %v", node.StartLine, err)
		}
		file.instructions, begun = append(file.instructions, in), begun || in.name == "FROM"
	}
	if !begun {
		return nil, problem.Invalid("dockerfile", "it has no FROM")
	}
	return file, nil
}

func readInstruction(node *parser.Node) (instruction, error) {
	in := instruction{name: strings.ToUpper(node.Value), text: node.Original, line: node.StartLine, argv: node.Attributes["json"], flags: map[string]string{}}
	if !slices.Contains(supported, in.name) {
		return in, fmt.Errorf("%.40s is not supported; %s", in.name, cmp.Or(insteads[in.name], "a build takes only "+strings.Join(supported, ", ")))
	} else if len(node.Heredocs) > 0 {
		return in, errors.New("here-documents are not supported; put the text in a file, and COPY that")
	}
	for _, flag := range node.Flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		if in.flags[name] = value; !slices.Contains(supportedFlags[in.name], name) {
			return in, fmt.Errorf("%s --%.40s is not supported", in.name, name)
		}
	}
	for i, next := 0, node.Next; next != nil; i, next = i+1, next.Next {
		if in.name != "ENV" || i%3 != 2 { // the third is what stood between the name and the value
			in.words = append(in.words, next.Value)
		}
	}
	switch {
	case in.name == "COPY" && len(in.words) < 2:
		return in, errors.New("COPY needs a source and a destination")
	case len(in.words) == 0:
		return in, fmt.Errorf("%s needs an argument", in.name)
	case in.name == "FROM" && len(in.words) != 1 && (len(in.words) != 3 || !strings.EqualFold(in.words[1], "AS")):
		return in, errors.New("FROM takes one image")
	}
	return in, nil
}

// expand replaces variables and removes quotes.
func (d *dockerfile) expand(variables map[string]string, words ...string) (expanded []string, _ error) {
	var env []string
	longest := 0
	for name, value := range variables {
		env, longest = append(env, name+"="+value), max(longest, len(value))
	}
	known, tooLarge := shell.EnvsFromSlice(env), fmt.Errorf("the variables expand to more than %d MiB", maxExpanded>>20)
	for _, word := range words {
		if patternExpansion.MatchString(word) {
			return nil, errors.New("${name/…}, ${name#…} and ${name%…} work only in RUN")
		} else if strings.Count(word, "$")*longest > maxExpanding {
			return nil, tooLarge
		}
		result, _, err := d.lexer.ProcessWord(word, known)
		if d.expanded += len(result); err != nil || d.expanded > maxExpanded {
			return nil, cmp.Or(err, tooLarge)
		}
		expanded = append(expanded, result)
	}
	return expanded, nil
}
