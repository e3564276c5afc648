package policy

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// WithRule returns a valid document with one more rule, given in flow style as a Hint has it.
// Where the document's layout allows, nothing else in it changes, comments included.
func WithRule(source, rule string) (string, error) {
	var document, added yaml.Node
	if err := errors.Join(yaml.Unmarshal([]byte(source), &document), yaml.Unmarshal([]byte(rule), &added)); err != nil {
		return "", err
	} else if len(document.Content) != 1 || len(added.Content) != 1 || document.Content[0].Kind != yaml.MappingNode {
		return "", errors.New("a policy is a mapping, and a rule is one too")
	}
	top, rules := document.Content[0], (*yaml.Node)(nil)
	for pair := range slices.Chunk(top.Content, 2) {
		if pair[0].Value == "rules" {
			rules = pair[1]
		}
	}
	lines := strings.Split(strings.TrimRight(source, "\n"), "\n")
	if rules == nil {
		lines = append(lines, "rules:", "  - "+rule)
		rules = &yaml.Node{}
		top.Content = append(top.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: "rules"}, rules)
	} else if rules.Line <= len(lines) {
		at := rules.Line - 1
		for at > 0 && strings.HasPrefix(strings.TrimSpace(lines[at-1]), "#") {
			at-- // a comment stays with the rule that it is about
		}
		lines = slices.Insert(lines, at, strings.Repeat(" ", rules.Column-1)+"- "+rule)
	}
	*rules = yaml.Node{Kind: yaml.SequenceNode, Content: slices.Concat(added.Content, rules.Content)}
	top.Style = 0
	var rewritten bytes.Buffer
	encoder := yaml.NewEncoder(&rewritten)
	encoder.SetIndent(2)
	if err := encoder.Encode(&document); err != nil {
		return "", err
	}
	wanted, err := Parse("policy", rewritten.Bytes())
	if err != nil {
		return "", err
	}
	// The edit in place counts only if it means the same.
	edited := strings.Join(lines, "\n") + "\n"
	if got, err := Parse("policy", []byte(edited)); err == nil && got.Digest() == wanted.Digest() {
		return edited, nil
	}
	return rewritten.String(), nil
}
