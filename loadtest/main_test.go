package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

func TestAPartThatFailsCostsNoOtherItsFigures(t *testing.T) {
	all := parts
	t.Cleanup(func() { parts = all })
	parts = []part{
		{"broken", func(context.Context, *report, *devproc.Dev) error { return errors.New("no luck") }},
		{"sound", func(_ context.Context, results *report, _ *devproc.Dev) error { results.note("answer", 42); return nil }},
	}
	out := filepath.Join(t.TempDir(), "bench.json")
	require.ErrorContains(t, runBench(t.Context(), []string{"-out", out}), "broken: no luck")

	var written report
	encoded, err := os.ReadFile(out)
	require.NoError(t, errors.Join(err, json.Unmarshal(encoded, &written)))
	assert.Equal(t, []string{"broken"}, written.Failed)
	assert.Equal(t, map[string]float64{"answer": 42}, written.Figures)
}
