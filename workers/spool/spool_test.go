package spool

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func open(t *testing.T, dir string) *Spool {
	s, err := Open(dir)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func drain(t *testing.T, s *Spool) (all []wire.Record) {
	for {
		batch, err := s.Next()
		require.NoError(t, err)
		if len(batch.Records) == 0 {
			return all
		}
		all = append(all, batch.Records...)
		s.Taken(batch)
	}
}

func sized(source string, bytes int) wire.Record {
	return wire.NewRecord(wire.RecordExec, source, wire.Succeeded, strings.Repeat("x", bytes))
}

func TestARestartKeepsRecordsAndTheirNumbers(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	for range 5 {
		require.NoError(t, s.Decide(sized(wire.SourceGateway, 600<<10), true))
	}
	batch, err := s.Next()
	require.NoError(t, err)
	require.True(t, batch.More)
	s.Taken(batch)
	again, err := s.Next()
	require.NoError(t, err)
	require.EqualValues(t, 3, again.Records[0].Sequence)
	_, err = s.file.WriteAt([]byte(`{"sequence":6,"ti`), s.segments[len(s.segments)-1].bytes)
	require.NoError(t, err)

	s = open(t, dir)
	s.Observe(sized(wire.SourceKernel, 1))
	var numbers []int64
	for _, record := range drain(t, s) {
		numbers = append(numbers, record.Sequence)
	}
	assert.Equal(t, []int64{3, 4, 5, 6}, numbers)
	s = open(t, dir)
	s.Observe(sized(wire.SourceKernel, 1))
	all := drain(t, s)
	assert.EqualValues(t, 7, all[len(all)-1].Sequence)
}

func TestObservationsGiveWayToDecisionsAndThenThoseStop(t *testing.T) {
	s := open(t, t.TempDir())
	for range 100 {
		s.Observe(sized(wire.SourceKernel, 1<<20))
	}
	decisions := 0
	for ; s.Decide(sized(wire.SourceGateway, 1<<20), false) == nil; decisions++ {
		require.Less(t, decisions, 100)
	}
	assert.Equal(t, 8, decisions)
	var kept, lost int64
	for _, record := range drain(t, s) {
		if record.Type == wire.RecordGap {
			lost += record.Count
		} else if record.Source == wire.SourceKernel {
			kept++
		}
	}
	assert.Equal(t, []int64{24, 76}, []int64{kept, lost})
	assert.NoError(t, s.Decide(sized(wire.SourceGateway, 1), true))
}

func TestADecisionFailsIfItCannotBeWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "spool")
	s := open(t, dir)
	require.NoError(t, os.Remove(dir))
	assert.Error(t, s.Decide(sized(wire.SourceGateway, 1), false))
}
