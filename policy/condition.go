package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

const (
	maxCondition      = 2048
	maxConditionMarks = 4
)

var variables = map[string]*cel.Type{
	"request.method": cel.StringType, "request.host": cel.StringType, "request.path": cel.StringType,
	"request.query":   cel.MapType(cel.StringType, cel.StringType),
	"request.headers": cel.MapType(cel.StringType, cel.StringType),
	"request.json":    cel.DynType,
	"task.id":         cel.StringType, "task.purpose": cel.StringType, "task.customer": cel.StringType,
	"task.marks": cel.ListType(cel.StringType),
	"mcp.method": cel.StringType, "mcp.tool": cel.StringType,
	"mcp.arguments":     cel.MapType(cel.StringType, cel.DynType),
	"graphql.operation": cel.StringType, "graphql.field": cel.StringType, "graphql.selected": cel.ListType(cel.StringType),
	"graphql.arguments": cel.MapType(cel.StringType, cel.DynType),
}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.ParserRecursionLimit(32), cel.CrossTypeNumericComparisons(true), cel.EnableErrorOnBadPresenceTest(true),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
	}
	for name, kind := range variables {
		options = append(options, cel.Variable(name, kind))
	}
	return cel.NewEnv(options...)
})

// condition is a compiled `when`, and what it reads.
type condition struct {
	program                                     cel.Program
	request, query, headers, json, mcp, graphQL bool
	marks                                       []string
}

func compileCondition(source string) (*condition, error) {
	if len(source) > maxCondition {
		return nil, fmt.Errorf("is longer than %d bytes; split it over several rules", maxCondition)
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, compileFault(issues.Errors()[0].Message)
	}
	if kind := checked.OutputType(); !kind.IsExactType(cel.BoolType) && !kind.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("gives a %s, not true or false; compare it with something", kind)
	}
	c := &condition{}
	root, markUses, grows := checked.NativeRep().Expr(), 0, false
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		grows = grows || buildsValues(e)
		name := strings.TrimPrefix(e.AsIdent(), ".")
		c.mcp = c.mcp || strings.HasPrefix(name, "mcp.")
		c.graphQL = c.graphQL || strings.HasPrefix(name, "graphql.")
		c.json = c.json || name == "request.json"
		c.query = c.query || name == "request.query"
		c.headers = c.headers || name == "request.headers"
		c.request = c.request || c.mcp || c.graphQL || strings.HasPrefix(name, "request.") && name != "request.host"
		if name == "task.marks" {
			markUses++
		}
	}))
	if grows {
		return nil, errors.New("builds a list or map of computed values, whose size has no bound; use exists or all")
	}
	if c.marks = testedMarks(root); len(c.marks) != markUses {
		return nil, errors.New("could let a mark widen access; use task.marks only as `'name' in task.marks`, joined by && and ||, and never negated")
	}
	if c.marks = sortedSet(c.marks); len(c.marks) > maxConditionMarks {
		return nil, fmt.Errorf("tests more than %d marks; split it over several rules", maxConditionMarks)
	}
	c.program, err = env.Program(checked, cel.CostLimit(maxConditionCost), cel.CostTracking(untypedCost{}))
	return c, err
}

func compileFault(message string) error {
	message = strings.TrimSuffix(message, " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") {
		message += "; the variables are " + strings.Join(slices.Sorted(maps.Keys(variables)), ", ")
	}
	return fmt.Errorf("does not compile: %s", strings.ReplaceAll(message, "\n", " "))
}

// testedMarks returns the marks tested in places where having one cannot make the whole false.
func testedMarks(e ast.Expr) (marks []string) {
	call := e.AsCall()
	switch call.FunctionName() {
	case operators.LogicalAnd, operators.LogicalOr:
		for _, operand := range call.Args() {
			marks = append(marks, testedMarks(operand)...)
		}
	case operators.In:
		if mark := call.Args()[0]; mark.Kind() == ast.LiteralKind && call.Args()[1].AsIdent() == "task.marks" {
			if name, isText := mark.AsLiteral().Value().(string); isText {
				marks = append(marks, name)
			}
		}
	}
	return marks
}
