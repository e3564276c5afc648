package compat

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/bulkhead-sandbox/bulkhead/"

// source is a package, with what each of its names refers to.
type source struct {
	files []*ast.File
	*types.Info
}

func load(t *testing.T, path string) source {
	list := func(arguments ...string) string {
		output, err := exec.Command("go", slices.Concat([]string{"list"}, arguments, []string{module + path})...).Output()
		require.NoError(t, err)
		return string(output)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(list("-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[name] = file
	}
	positions, s := token.NewFileSet(), source{Info: &types.Info{Uses: map[*ast.Ident]types.Object{}, Defs: map[*ast.Ident]types.Object{}, Types: map[ast.Expr]types.TypeAndValue{}}}
	for name := range strings.FieldsSeq(list("-f", "{{range .GoFiles}}{{.}} {{end}}")) {
		file, err := parser.ParseFile(positions, "../"+path+"/"+name, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		s.files = append(s.files, file)
	}
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) })}
	_, err := config.Check(module+path, positions, s.files, s.Info)
	require.NoError(t, err)
	return s
}

// methodsIn adds the methods of this module's types that a piece of code uses, itself or through its package's functions.
func (s source) methodsIn(code ast.Node, found map[string]bool) {
	for node := range ast.Preorder(code) {
		name, _ := node.(*ast.Ident)
		function, ok := s.Uses[name].(*types.Func)
		if !ok || function.Pkg() == nil || !strings.HasPrefix(function.Pkg().Path(), module) {
			continue
		}
		full := strings.NewReplacer("(", "", ")", "", "*", "", module, "").Replace(function.FullName())
		if !found[full] {
			found[full] = true
			for _, file := range s.files {
				for _, declaration := range file.Decls {
					if own, ok := declaration.(*ast.FuncDecl); ok && s.Defs[own.Name] == function {
						s.methodsIn(own, found)
					}
				}
			}
		}
	}
}

func (s source) methods() map[string]bool {
	found := map[string]bool{}
	for _, file := range s.files {
		s.methodsIn(file, found)
	}
	return found
}
