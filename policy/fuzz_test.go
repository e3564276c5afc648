package policy

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParse(f *testing.F) {
	for rule := range faultyRules {
		f.Add([]byte(header + "rules:\n- " + rule))
	}
	for _, name := range []string{"support.yaml", "build.yaml", "mcp.yaml"} {
		f.Add(example(f, name))
		f.Add(examplePolicy(f, name).Canonical())
	}
	f.Fuzz(func(t *testing.T, source []byte) {
		p, err := Parse("p", source)
		if err != nil {
			require.Regexp(t, `^p:\d+: `, err.Error())
			return
		}
		again, err := Parse("p", p.Canonical())
		require.NoError(t, err)
		require.Equal(t, string(p.Canonical()), string(again.Canonical()))
		require.Empty(t, Diff(p, again).Items)
		require.Len(t, Lint(again), len(Lint(p)))
	})
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/", "/a/b/", "/@a%2fb", "/a/%2e%2e/b", "/%252e", "/a;b", "/*/**", "/caf%C3%A9", "/:a,/{b}", "/．．"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		parsed, err := parsePath(raw)
		if err != nil {
			return
		}
		// Cleaning it or decoding it again changes nothing, and the hint's rule allows it.
		require.Equal(t, strings.TrimSuffix(parsed.decoded, "/"), strings.TrimSuffix(path.Clean(parsed.decoded), "/"))
		if twice, err := url.PathUnescape(parsed.decoded); err == nil {
			require.Equal(t, parsed.decoded, twice)
		}
		request := ask(t, "https://a.test")
		request.Path = raw
		if rule := Decide(alone(Default), request).Hint.Rule; rule != "" {
			require.Equal(t, Allow, outcome(stackOf(t, "rules: ["+rule+"]"), request))
		}
	})
}

func FuzzClaim(f *testing.F) {
	f.Add([]byte(`{version: 1, owner: o, policy: p, every_hours: 1, permitted: [{name: a, request: "POST https://a.test/b", json: {a: 1}, gated: true}],
prohibited: [{name: b, child: true, steps: [{request: "GET https://a.test"}, {request: "GET https://b.test", secret: s}]}]}`))
	f.Fuzz(func(t *testing.T, source []byte) {
		if _, err := ParseClaim("c", source); err != nil {
			require.Regexp(t, `^c:\d+: `, err.Error())
		}
	})
}

func FuzzTests(f *testing.F) {
	p := examplePolicy(f, "support.yaml")
	f.Add(example(f, "support.tests.yaml"))
	f.Fuzz(func(t *testing.T, source []byte) {
		if _, err := RunTests(p, "t", source); err != nil {
			require.Regexp(t, `^t:\d+: `, err.Error())
		}
	})
}
