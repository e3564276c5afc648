package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/cli"
)

func commandLine() (lines []string) {
	var visit func(parent string, command *cobra.Command)
	visit = func(parent string, command *cobra.Command) {
		for _, alias := range command.Aliases {
			lines = append(lines, parent+alias)
		}
		path := parent + command.Name()
		lines = append(lines, path)
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s", path, flag.Name, flag.Value.Type()))
			if flag.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", path, flag.Shorthand, flag.Name))
			}
			if flag.Annotations[cobra.BashCompOneRequiredFlag] == nil {
				lines = append(lines, fmt.Sprintf("%s --%s is optional", path, flag.Name))
			}
		})
		for _, child := range command.Commands() {
			visit(path+" ", child)
		}
	}
	visit("", cli.Commands())
	return lines
}

// exported gives a struct a line for each field, so that it may grow, and an interface one line, so that it may not.
func exported(t *testing.T, path string) (lines []string) {
	compiled, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
	require.NoError(t, err)
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) {
		return os.Open(strings.TrimSpace(string(compiled)))
	}).Import(path)
	require.NoError(t, err)

	add := func(format string, values ...any) {
		for i, value := range values {
			if kind, ok := value.(types.Type); ok {
				values[i] = types.TypeString(withoutNames(kind), types.RelativeTo(pkg))
			}
		}
		lines = append(lines, fmt.Sprintf(format, values...))
	}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			add("const %s %s = %s", name, object.Type(), object.Val().ExactString())
		case *types.TypeName:
			if structure, ok := object.Type().Underlying().(*types.Struct); ok {
				add("type %s struct", name)
				for field := range structure.Fields() {
					if field.Exported() {
						add("field %s.%s %s", name, field.Name(), field.Type())
					}
				}
			} else {
				add("type %s %s", name, object.Type().Underlying())
			}
			for receiver, kind := range map[string]types.Type{name: object.Type(), "*" + name: types.NewPointer(object.Type())} {
				for method := range types.NewMethodSet(kind).Methods() {
					if method.Obj().Exported() {
						add("method (%s).%s %s", receiver, method.Obj().Name(), method.Type())
					}
				}
			}
		default:
			add("%s %s", name, object.Type())
		}
	}
	return lines
}

// withoutNames lets a function's parameters be renamed.
func withoutNames(kind types.Type) types.Type {
	signature, ok := kind.(*types.Signature)
	if !ok {
		return kind
	}
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var variables []*types.Var
		for variable := range tuple.Variables() {
			variables = append(variables, types.NewParam(token.NoPos, nil, "", withoutNames(variable.Type())))
		}
		return types.NewTuple(variables...)
	}
	return types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
}
