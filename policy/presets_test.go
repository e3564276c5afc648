package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func allowing(t *testing.T, additions ...string) Stack {
	t.Helper()
	p, err := WithPresets("", nil, additions)
	require.NoError(t, err)
	return alone(p)
}

func gitFetchOf(t *testing.T, repo string) Request {
	request := ask(t, "POST "+repo+"/git-upload-pack")
	request.Headers = map[string]string{"content-type": "application/x-git-upload-pack-request"}
	return request
}

func TestPresets(t *testing.T) {
	stack := alone(examplePolicy(t, "build.yaml"))
	requireOutcomes(t, stack, map[string]string{
		"https://pypi.org/simple/numpy/": Allow, "https://files.pythonhosted.org/packages/ab/cd/a-1.0%2Bcpu.whl.metadata": Allow,
		"POST https://pypi.org/legacy/": CodeNoRule, "https://registry.npmjs.org/@types%2fnode": Allow,
		"PUT https://registry.npmjs.org/left-pad": CodeNoRule, "POST https://registry.npmjs.org/-/npm/v1/security/advisories/bulk": CodeNoRule,
		"https://proxy.golang.org/github.com/%21burnt%21sushi/toml/@v/v1.0.0+incompatible.zip": Allow,
		"https://storage.googleapis.com/proxy-golang-org-prod/a.zip?Signature=a%2Fb":           Allow, "https://storage.googleapis.com/mine/a": CodeNoRule,
		"http://deb.debian.org/debian/pool/main/g/gcc/g%2b%2b_4%3a14%7edeb13~1_amd64.deb": Allow, "http://deb.debian.org/flat/./Packages": CodeAmbiguousPath,
		"https://github.com/acme/app.git/info/refs?service=git-upload-pack": Allow, "https://github.com/other/app/info/refs?service=git-upload-pack": CodeNoRule,
		"https://github.com/acme/app/info/refs?service=git-receive-pack": CodeNoRule, "POST https://github.com/acme/app/git-receive-pack": CodeNoRule,
		"https://github.com/acme/app/info/refs?service=git-receive-pack&service=git-upload-pack": CodeAmbiguousQuery,
	})
	assert.Contains(t, Decide(stack, ask(t, "https://github.com/acme/app/info/refs?service=git-receive-pack")).Reason, "git push")
	fetch := gitFetchOf(t, "https://github.com/acme/app")
	assert.Equal(t, Allow, outcome(stack, fetch))
	assert.Zero(t, ReadingOf(stack, fetch))

	forge := allowing(t, "git-read:forge.test")
	write := gitFetchOf(t, "https://forge.test/api/v4/projects/1/repository/files")
	write.Query = "content=a"
	assert.Equal(t, CodeNoRule, outcome(forge, write))
	write.Query, write.Headers["content-type"] = "", "application/json"
	assert.Equal(t, CodeNoRule, outcome(forge, write))

	requireOutcomes(t, stackOf(t, "rules: [{preset: go, host: mirror.test, scheme: http, port: 8080}]"), map[string]string{
		"http://mirror.test:8080/a/@v/list": Allow, "https://proxy.golang.org/a/@v/list": CodeNoRule,
	})
}

func TestWithPresets(t *testing.T) {
	stack := allowing(t, "pip", "pip", "pip:mirror.test:8443", "API.example.test", "b.test:8443", "*.c.test")
	requireOutcomes(t, stack, map[string]string{
		"https://pypi.org/": Allow, "https://mirror.test:8443/": Allow, "PUT https://api.example.test/a": Allow,
		"http://api.example.test/a": CodeNoRule, "https://b.test:8443/": Allow, "https://b.test/": CodeNoRule, "https://a.c.test/": Allow,
	})
	assert.True(t, stack[0].Policy.Sandbox.Root)
	assert.Equal(t, Default.Digest(), allowing(t)[0].Policy.Digest())
	for addition, want := range map[string]string{
		"pipp": `did you mean "pip"?`, "https://a.test": "not a URL", "a.test:x": "port", "192.0.2.1": "address", "": "no such preset",
		"public-internet": "assurance tier forbids",
	} {
		_, err := WithPresets("support.yaml", example(t, "support.yaml"), []string{addition})
		assert.ErrorContains(t, err, want)
	}
}

func TestFollowingAHintAllowsTheRequest(t *testing.T) {
	for line, allow := range map[string]string{
		"https://pypi.org/simple/a/": "pip", "https://registry.npmjs.org/@a%2fb": "npm", "http://deb.debian.org/debian/": "apt",
		"https://git.test/a/info/refs?service=git-upload-pack": "git-read:git.test", "PUT https://a.test/a*b/{c}": "a.test",
		"https://a.test:8443/": "a.test:8443", "https://pip/": "pip:443",
		"http://a.test/": "", "wss://a.test/a": "", "tcp://a.test:443": "", "tls://a.test": "",
	} {
		request := ask(t, line)
		hint := Decide(alone(Default), request).Hint
		require.Equal(t, allow, hint.Allow, line)
		assert.Equal(t, Allow, outcome(stackOf(t, "rules: ["+hint.Rule+"]"), request), hint.Rule)
		if allow != "" {
			assert.Equal(t, Allow, outcome(allowing(t, allow), request), line)
		}
	}
}
