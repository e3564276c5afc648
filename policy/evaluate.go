package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// evaluation gives one condition its variables.
type evaluation struct {
	subject *subject
	message *message
	marks   []string
	// ambiguity is kept apart because CEL drops an error beside `|| true`.
	ambiguity *refusal
}

// evaluate runs a condition. One that tests marks runs under every subset of those
// the task has, so that a new mark cannot hide an error that used to deny.
func (s *subject) evaluate(c *condition, m *message) (holds bool, _ *refusal) {
	var held []string
	for _, mark := range c.marks {
		if slices.Contains(s.Task.Marks, mark) {
			held = append(held, mark)
		}
	}
	var failed *refusal
	for subset := range 1 << len(held) {
		if s.cost > maxLayerCost {
			return false, &refusal{CodeConditionError, errLayerCost}
		}
		e := &evaluation{subject: s, message: m}
		for i, mark := range held {
			if subset&(1<<i) != 0 {
				e.marks = append(e.marks, mark)
			}
		}
		value, details, err := c.program.Eval(e)
		if cost := details.ActualCost(); cost != nil {
			s.cost += *cost
		} else {
			s.cost += maxConditionCost
		}
		result, isBool := value.(types.Bool)
		if e.ambiguity != nil {
			return false, e.ambiguity
		}
		if err != nil || !isBool {
			failed = &refusal{CodeConditionError, cmp.Or(err, errors.New("it gave neither true nor false"))}
		}
		holds = holds || bool(result)
	}
	return holds && failed == nil, failed
}

func (e *evaluation) Parent() interpreter.Activation { return nil }

func (e *evaluation) ResolveName(name string) (any, bool) {
	s := e.subject
	switch name {
	case "request.method":
		return s.Method, true
	case "request.host":
		return s.Host, true
	case "request.path":
		return s.path.decoded, true
	case "request.query":
		return e.guard(s.query.values, CodeAmbiguousQuery, s.query.check), true
	case "request.headers":
		e.spend(len(s.Headers))
		headers := newObject()
		for name, value := range s.Headers {
			headers.set(name, value)
		}
		return e.guardCase(headers, CodeConditionError), true
	case "request.json":
		return e.NativeToValue(s.json), true
	case "task.id":
		return s.Task.ID, true
	case "task.purpose":
		return s.Task.Purpose, true
	case "task.customer":
		return s.Task.Customer, true
	case "task.marks":
		return e.marks, true
	case "mcp.method":
		return e.message.method, true
	case "mcp.tool":
		return e.message.tool, true
	case "mcp.arguments":
		return e.NativeToValue(e.message.arguments), true
	}
	switch f := cmp.Or(e.message.field, &field{}); name {
	case "graphql.operation":
		return f.operation, true
	case "graphql.field":
		return f.name, true
	case "graphql.selected":
		return f.selected, true
	case "graphql.arguments":
		return e.NativeToValue(f.arguments), true
	default:
		return nil, false
	}
}

// NativeToValue converts a body only as far as the condition goes into it.
func (e *evaluation) NativeToValue(value any) ref.Val {
	e.spend(1)
	switch value := value.(type) {
	case string:
		e.spend(len(value) / bytesPerStep)
		return types.String(value)
	case object:
		return e.guardCase(value, CodeUnreadableBody)
	case []any:
		return types.NewDynamicList(e, value)
	default:
		return types.DefaultTypeAdapter.NativeToValue(value)
	}
}

func (e *evaluation) guardCase(o object, code string) ref.Val {
	return e.guard(o.fields, code, func(key string) error {
		if o.misspells(key) {
			return fmt.Errorf("it has the key %.60q in another case", key)
		}
		return nil
	})
}

func (e *evaluation) guard(fields map[string]any, code string, check func(string) error) ref.Val {
	return &guardedMap{types.NewStringInterfaceMap(e, fields), e, fields, code, check}
}

// guardedMap notices a key that an upstream could read otherwise. Without it,
// {"Force": true} would slip past has(request.json.force).
type guardedMap struct {
	traits.Mapper
	evaluation *evaluation
	fields     map[string]any
	code       string
	check      func(key string) error
}

func (m *guardedMap) notice(key ref.Val) {
	if name, isText := key.(types.String); isText {
		m.evaluation.spend(len(name) / bytesPerStep)
		if err := m.check(string(name)); err != nil {
			m.evaluation.ambiguity = &refusal{m.code, err}
		}
	}
}

func (m *guardedMap) Find(key ref.Val) (ref.Val, bool) { m.notice(key); return m.Mapper.Find(key) }
func (m *guardedMap) Get(key ref.Val) ref.Val          { m.notice(key); return m.Mapper.Get(key) }
func (m *guardedMap) Contains(key ref.Val) ref.Val     { m.notice(key); return m.Mapper.Contains(key) }

// Iterator goes in order, so that a loop's cost and result are the same every time.
func (m *guardedMap) Iterator() traits.Iterator {
	m.evaluation.spend(len(m.fields))
	return types.NewStringList(m.evaluation, slices.Sorted(maps.Keys(m.fields))).Iterator()
}
