package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSource is the largest file, counted in UTF-8, and the largest Canonical.
const MaxSource = 256 << 10

var yamlFault = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// load returns the one document in a file, or nil after a fault.
func (r *reader) load(source []byte) *yaml.Node {
	// What is cut off here would be over the limit in any encoding.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), source[:min(len(source), 4*MaxSource)])
	if len(text) > MaxSource {
		r.faultAt(1, "the file is larger than 256 KiB; merge rules with lists of hosts and paths")
		return nil
	}
	for i, line := range bytes.Split(text, []byte("\n")) {
		if err != nil || !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			r.faultAt(i+1, "this is not UTF-8 text; save the file as UTF-8")
			return nil
		}
	}
	var root *yaml.Node
	if json.Valid(text) { // YAML's parser refuses some JSON, such as tabs and surrogate pairs
		root = loadJSON(text)
	} else if root = r.loadYAML(text); root == nil {
		return nil
	}
	if room := 4 * MaxSource; !fits(root, 0, &room) {
		r.faultAt(root.Line, "the file is nested too deeply, or its aliases expand too far; write the values out")
		return nil
	}
	return root
}

func loadJSON(valid []byte) *yaml.Node {
	tokens := &jsonTokens{Decoder: json.NewDecoder(bytes.NewReader(valid)), text: valid, line: 1}
	tokens.UseNumber()
	return tokens.node()
}

func (r *reader) loadYAML(text []byte) (root *yaml.Node) {
	r.lines = bytes.Split([]byte(lineBreaks.Replace(string(text))), []byte("\n"))
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			if root == nil {
				r.faultAt(1, "the file is empty")
			}
			return root
		case err != nil:
			r.syntaxFault(err)
			return nil
		case document.Content[0].Tag == "!!null" && document.Content[0].Value == "": // a bare ---
		case root != nil:
			r.faultAt(document.Line, "a second document starts here; merge the two and remove the ---")
			return nil
		default:
			root = document.Content[0]
		}
	}
}

var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// lostNegation finds `when: ! a`, which YAML reads as `a` and leaves no trace of in the node.
func (r *reader) lostNegation(n *yaml.Node) bool {
	if n.Line > len(r.lines) || !bytes.Contains(r.lines[n.Line-1], []byte("!")) {
		return false
	}
	rest := r.lines[n.Line-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(rest)
		rest = rest[size:]
	}
	rest = bytes.TrimSpace(bytes.TrimPrefix(rest, []byte("&"+n.Anchor)))
	return bytes.HasPrefix(rest, []byte("!")) && n.Style&yaml.TaggedStyle == 0
}

func (r *reader) syntaxFault(err error) {
	message, line := err.Error(), 1
	if found := yamlFault.FindStringSubmatch(message); found != nil {
		message = message[len(found[0]):]
		if number, err := strconv.Atoi(found[1]); err == nil {
			line = number
		}
	}
	fix := "check the indentation, brackets and quotes from here on, and put a condition in double quotes"
	near := bytes.Join(r.lines[min(max(line-2, 0), len(r.lines)):min(line+1, len(r.lines))], nil)
	switch {
	case bytes.Contains(near, []byte("```")):
		fix = "remove the ``` lines, which are Markdown"
	case bytes.Contains(near, []byte("\u00a0")):
		fix = "there is a no-break space here, as from a web page; type a plain one"
	case strings.Contains(message, "alphabetic or numeric") || strings.Contains(message, "unknown anchor"):
		fix = `quote a value that starts with *, as in "*.example.com"`
	case strings.Contains(message, "cannot start any token") || strings.Contains(message, "tab character"):
		fix = "indent with spaces, not tabs, and quote a value that starts with a symbol"
	}
	r.faultAt(line, "%.200s; %s", message, fix)
}

// fits measures a document with its aliases expanded, and stops when it runs out of room.
func fits(n *yaml.Node, depth int, room *int) bool {
	if *room -= 2 + len(n.Value); *room < 0 || depth > 2*maxDepth {
		return false
	}
	if n.Alias != nil {
		return fits(n.Alias, depth+1, room)
	}
	for _, child := range n.Content {
		if !fits(child, depth+1, room) {
			return false
		}
	}
	return true
}

// jsonTokens turns valid JSON into YAML's nodes, with their lines.
type jsonTokens struct {
	*json.Decoder
	text   []byte
	offset int64
	line   int
}

func (t *jsonTokens) node() *yaml.Node {
	token, _ := t.Token()
	t.line += bytes.Count(t.text[t.offset:t.InputOffset()], []byte("\n"))
	t.offset = t.InputOffset()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: t.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case nil:
		n.Value = "null"
	case string:
		n.Tag = "!!str"
	case json.Delim:
		n.Kind, n.Value = yaml.SequenceNode, ""
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for t.More() {
			n.Content = append(n.Content, t.node())
		}
		_, _ = t.Token()
	}
	return n
}
