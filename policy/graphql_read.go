package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// maxTokens is for all the documents of a request.
const maxTokens = 20_000

// field is a top field of a GraphQL operation, by its own name and with its variables filled in.
type field struct {
	operation, name string
	arguments       object
	// selected are the names of all the fields below it.
	selected []string
}

// readFields takes every operation in the request, since servers differ on which one a name picks.
func (s *subject) readFields() error {
	if err := s.readBody(); err != nil || s.fieldsRead {
		return cmp.Or(err, s.fieldsFault)
	}
	s.fieldsRead = true
	members, err := s.graphQLRequests()
	for _, member := range members {
		if err == nil {
			s.fields, err = appendFields(s.fields, member, maxTokens/len(members))
		}
	}
	if s.fieldsFault = err; err != nil {
		s.fields = nil
	} else if s.fields == nil {
		s.fields = make([]message, 1)
	}
	return err
}

func (s *subject) graphQLRequests() ([]any, error) {
	members, isBatch := s.json.([]any)
	switch {
	case s.Query == "" && s.emptyBody:
		return nil, nil
	case s.Query == "" && isBatch && (len(members) == 0 || len(members) > maxBatch):
		return nil, fmt.Errorf("a GraphQL batch must have 1 to %d requests", maxBatch)
	case s.Query == "" && isBatch:
		return members, nil
	case s.Query == "":
		return []any{s.json}, nil
	case !s.emptyBody:
		return nil, errors.New("it comes with a query string, which a server may read in its place")
	}
	request := newObject()
	for key, value := range s.query.values {
		err := s.query.check(key)
		if key == "variables" && err == nil {
			value, err = parseJSON([]byte(value.(string)))
		}
		if request.set(key, value); err != nil {
			return nil, errors.New("its query string repeats a key, or is malformed")
		}
	}
	return []any{request}, nil
}

// document is one request's, while its fields are gathered.
type document struct {
	fragments map[string]*ast.FragmentDefinition
	variables map[string]any
	fault     error
}

func (d *document) refuse(format string, args ...any) {
	d.fault = cmp.Or(d.fault, fmt.Errorf(format, args...))
}

func appendFields(messages []message, member any, tokens int) ([]message, error) {
	parsed, given, err := parseRequest(member, tokens)
	if err != nil {
		return nil, err
	}
	d := &document{fragments: map[string]*ast.FragmentDefinition{}}
	for _, fragment := range parsed.Fragments {
		if d.fragments[fragment.Name] != nil || len(fragment.VariableDefinition) > 0 {
			d.refuse("the fragment %.60q is defined twice, or has variables of its own", fragment.Name)
		}
		d.fragments[fragment.Name] = fragment
	}
	for _, operation := range parsed.Operations {
		d.bind(operation.VariableDefinitions, given)
		before := len(messages)
		d.walk(operation.SelectionSet, map[string]bool{}, func(top *ast.Field) {
			if len(messages) == maxBatch {
				d.refuse("it has more than %d top fields", maxBatch)
				return
			}
			messages = append(messages, message{field: d.field(string(operation.Operation), top)})
		})
		if len(messages) == before {
			d.refuse("a GraphQL operation has no field")
		}
		if d.fault != nil {
			break
		}
	}
	return messages, d.fault
}

func parseRequest(member any, tokens int) (*ast.QueryDocument, object, error) {
	request, _ := member.(object)
	source, _ := request.fields["query"].(string)
	given, isObject := request.fields["variables"].(object)
	for _, key := range slices.Sorted(maps.Keys(request.fields)) {
		// An ID or a hash would have the server run a stored document instead.
		if extensions, isRead := request.fields[key].(object); !slices.Contains([]string{"query", "variables", "operationName"}, key) &&
			(key != "extensions" || extensions.folded["persistedquery"] || (!isRead && request.fields[key] != nil)) {
			return nil, given, fmt.Errorf("a GraphQL request has the key %.60q; send only query, variables and operationName", key)
		}
	}
	if !isObject && request.fields["variables"] != nil {
		return nil, given, errors.New("its GraphQL variables are not an object")
	}
	// Parsers differ on whether these end a comment.
	if strings.ContainsFunc(strings.ReplaceAll(source, "\r\n", "\n"), func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u2028' || r == '\u2029'
	}) {
		return nil, given, errors.New("its GraphQL has a control character or an unusual line end")
	}
	// They also differ on where a block string ends, which can hide whole operations.
	if strings.Contains(source, `"""`) {
		return nil, given, errors.New("its GraphQL has a block string; send the text in a variable")
	}
	parsed, err := parser.ParseQueryWithTokenLimit(&ast.Source{Name: "query", Input: source}, tokens)
	if err != nil {
		return nil, given, fmt.Errorf("its GraphQL does not parse: %.200s", err.Error())
	} else if len(parsed.Operations) == 0 {
		return nil, given, errors.New("it has no GraphQL operation under query")
	}
	return parsed, given, nil
}

func (d *document) bind(definitions ast.VariableDefinitionList, given object) {
	d.variables = map[string]any{}
	for _, definition := range definitions {
		value, isGiven := given.fields[definition.Variable]
		if _, twice := d.variables[definition.Variable]; twice || given.misspells(definition.Variable) {
			d.refuse("the variable %.60q is defined twice, or given in another case", definition.Variable)
		} else if !isGiven && definition.DefaultValue != nil {
			value = d.value(definition.DefaultValue)
		}
		d.variables[definition.Variable] = value
	}
}

// walk visits the fields of one level. It enters a fragment once, so neither a cycle nor doubling makes it long.
func (d *document) walk(selections ast.SelectionSet, entered map[string]bool, visit func(*ast.Field)) {
	for _, selection := range selections {
		switch selection := selection.(type) {
		case *ast.Field:
			visit(selection)
		case *ast.InlineFragment:
			d.walk(selection.SelectionSet, entered, visit)
		case *ast.FragmentSpread:
			if fragment := d.fragments[selection.Name]; fragment == nil {
				d.refuse("the fragment %.60q is not defined", selection.Name)
			} else if !entered[selection.Name] {
				entered[selection.Name] = true
				d.walk(fragment.SelectionSet, entered, visit)
			}
		}
	}
}

func (d *document) field(operation string, top *ast.Field) *field {
	f, entered := &field{operation: operation, name: top.Name, arguments: newObject()}, map[string]bool{}
	for _, argument := range top.Arguments {
		d.set(f.arguments, argument.Name, argument.Value)
	}
	var below func(*ast.Field)
	below = func(inner *ast.Field) {
		f.selected = append(f.selected, inner.Name)
		d.walk(inner.SelectionSet, entered, below)
	}
	d.walk(top.SelectionSet, entered, below)
	f.selected = sortedSet(f.selected)
	return f
}

func (d *document) set(o object, key string, value *ast.Value) {
	if o.folded[fold(key)] {
		d.refuse("it has the argument %.60q twice", key)
	}
	o.set(key, d.value(value))
}

func (d *document) value(v *ast.Value) any {
	switch v.Kind {
	case ast.Variable:
		value, defined := d.variables[v.Raw]
		if !defined {
			d.refuse("the variable %.60q is not defined", v.Raw)
		}
		return value
	case ast.ListValue:
		items := []any{}
		for _, child := range v.Children {
			items = append(items, d.value(child.Value))
		}
		return items
	case ast.ObjectValue:
		o := newObject()
		for _, child := range v.Children {
			d.set(o, child.Name, child.Value)
		}
		return o
	}
	value, err := v.Value(nil)
	if err != nil {
		d.refuse("it has a number that is out of range")
	}
	return value
}
