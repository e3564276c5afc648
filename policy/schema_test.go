package policy

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "rewrite docs/policy.schema.json")

func TestSchema(t *testing.T) {
	const file = "../docs/policy.schema.json"
	if *update {
		require.NoError(t, os.WriteFile(file, Schema(), 0o644))
	}
	published, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, string(Schema()), string(published), "run go test ./policy -run TestSchema -update")

	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(published))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("policy.json", document))
	compiled, err := compiler.Compile("policy.json")
	require.NoError(t, err)
	validate := func(source []byte) error {
		var value any
		require.NoError(t, yaml.Unmarshal(source, &value))
		require.NoError(t, json.Unmarshal(encode(value), &value))
		return compiled.Validate(value)
	}
	for _, name := range []string{"support.yaml", "mcp.yaml", "build.yaml"} {
		assert.NoError(t, validate(example(t, name)), name)
		assert.NoError(t, validate(examplePolicy(t, name).Canonical()), name)
	}
	for _, key := range []string{"purposes", "writable", "env", "preset", "effect", "methods", "when", "requests"} {
		assert.Error(t, validate(bytes.Replace(example(t, "support.yaml"), []byte(key+":"), []byte(key+"x:"), 1)), key)
	}
	assert.Len(t, document.(map[string]any)["properties"], len(documentKeys))
}
