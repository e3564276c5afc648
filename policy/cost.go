package policy

import (
	"errors"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// A tenant writes conditions and its workload chooses their input, but the worker
// that runs them is shared. This file closes the gaps in CEL's own cost limit.
const (
	maxConditionCost = 120_000 // enough to search the largest body once
	maxLayerCost     = 250_000 // of all the conditions that one layer runs for one request
	bytesPerStep     = 64
)

var errLayerCost = errors.New("the conditions for this request cost too much together")

// spend charges for going through the request, which CEL counts as one step when
// it compares nested values. The panic is CEL's own way to stop, and Eval recovers it.
func (e *evaluation) spend(steps int) {
	if e.subject.cost += uint64(steps); e.subject.cost > maxLayerCost {
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: errLayerCost.Error()})
	}
}

// untypedCost prices calls on text from JSON, which CEL counts as one step however long the text.
type untypedCost struct{}

func (untypedCost) CallCost(_, overload string, args []ref.Val, _ ref.Val) *uint64 {
	if overload != "" {
		return nil
	}
	cost := uint64(1)
	for _, arg := range args {
		switch arg := arg.(type) {
		case types.String:
			cost += uint64(len(arg) / bytesPerStep)
		case types.Bytes:
			cost += uint64(len(arg) / bytesPerStep)
		}
	}
	return &cost
}

// buildsValues finds a list or map of computed values. In a loop, [a, a] can
// double a value at every step, and at no cost.
func buildsValues(e ast.Expr) bool {
	return slices.ContainsFunc(elements(e), func(element ast.Expr) bool {
		for element.Kind() == ast.SelectKind {
			element = element.AsSelect().Operand()
		}
		return element.Kind() != ast.IdentKind && !constant(element)
	})
}

func constant(e ast.Expr) bool {
	if e.Kind() != ast.ListKind && e.Kind() != ast.MapKind {
		return e.Kind() == ast.LiteralKind
	}
	return !slices.ContainsFunc(elements(e), func(element ast.Expr) bool { return !constant(element) })
}

func elements(e ast.Expr) []ast.Expr {
	all := slices.Clone(e.AsList().Elements())
	for _, entry := range e.AsMap().Entries() {
		all = append(all, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
	}
	return all
}
