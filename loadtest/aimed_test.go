package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALoadStaysOnThisMachineUnlessTold(t *testing.T) {
	require.NoError(t, checkTarget("http://127.0.0.1:8080", false))
	require.NoError(t, checkTarget("http://[::1]:8080", false))
	require.ErrorContains(t, checkTarget("https://127.0.0.1.example.test", false), "-remote")
	require.NoError(t, checkTarget("https://bulkhead.example.test", true))
	require.ErrorContains(t, checkTarget("", true), "BULKHEAD_URL")
}
