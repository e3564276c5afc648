package cli

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
)

// envFlags adds --env and --env-file. Of two that set a name, the later wins.
func envFlags(flags *pflag.FlagSet, env *map[string]string, usage string) {
	flags.VarP(pairs{env}, "env", "e", usage+" (repeatable)")
	flags.Func("env-file", "as --env, for each NAME=VALUE line of this `file` (repeatable)", func(path string) error {
		read, err := readEnvFile(path)
		if *env == nil {
			*env = map[string]string{}
		}
		maps.Copy(*env, read)
		return err
	})
}

func readEnvFile(path string) (map[string]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := bounded.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), 1)
	switch {
	case err != nil:
		return nil, err
	case !utf8.Valid(text) || bytes.Contains(text, []byte{0}):
		return nil, errors.New("it is not UTF-8 text; save it as that")
	case bytes.Count(text, []byte("\r")) != bytes.Count(text, []byte("\r\n")):
		return nil, errors.New("a line ends in a bare CR; save it with LF or CRLF")
	}
	return parseEnv(strings.ReplaceAll(string(text), "\r\n", "\n") + "\n")
}

var (
	envEntry = regexp.MustCompile(`^[ \t]*(?:#.*|(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=` +
		`(?:[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|([^'"\s].*?)))??(?:[ \t]+#.*)?)?[ \t]*\n`)
	envEscapes = strings.NewReplacer(`\n`, "\n", `\"`, `"`, `\\`, `\`)
)

// parseEnv is ours because the libraries change values unasked: they expand a $, or cut at any #.
func parseEnv(text string) (map[string]string, error) {
	env := map[string]string{}
	for line := 1; text != ""; {
		entry := envEntry.FindStringSubmatch(text)
		if entry == nil {
			return nil, fmt.Errorf("line %d is not NAME=VALUE, with any quotes closed and nothing after them", line)
		} else if entry[1] != "" {
			env[entry[1]] = entry[2] + envEscapes.Replace(entry[3]) + entry[4]
		}
		text, line = text[len(entry[0]):], line+strings.Count(entry[0], "\n")
	}
	return env, nil
}
