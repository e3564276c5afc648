package policy

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestEquivalentSavesHaveOneDigest(t *testing.T) {
	const clean = header + `rules:
  - {name: é, effect: allow, host: xn--bcher-kva.test, methods: [GET, PUT], paths: [/caf%C3%A9]}
  - {effect: deny, host: b.test, when: "task.id == '😀'"}
  - preset: npm
`
	p, err := Parse("p", []byte(clean))
	require.NoError(t, err)
	tabbed, err := json.MarshalIndent(json.RawMessage(p.Canonical()), "", "\t")
	require.NoError(t, err)
	saves := map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "markers": "---\n" + clean + "---\n",
		"JSON": "\ufeff" + strings.NewReplacer("😀", `\ud83d\ude00`, "/", `\/`).Replace(string(tabbed)),
		"by hand": `tier: Development
mode: enforce
sandbox: {root: false}
gates:
version: 1
rules:
  - preset: npm
  - {effect: DENY, hosts: [B.test.], when: " task.id == '😀'\n"}
  - {name: "e\u0301", effect: allow, host: Bücher.TEST., port: 443, scheme: https, protocol: http, methods: [put, get, GET], paths: /café}
  - preset: npm`,
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		saves[fmt.Sprint("UTF-16 ", order)], err = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		require.NoError(t, err)
	}
	for name, source := range saves {
		other, err := Parse("p", []byte(source))
		require.NoError(t, err, name)
		assert.Equal(t, string(p.Canonical()), string(other.Canonical()), name)
	}
	assert.NotContains(t, string(p.Canonical()), "preset")
	assert.Equal(t, "sha256:"+hash(p.Canonical()), p.Digest())
}

// faultyRules maps what follows "- " to part of its fault.
var faultyRules = map[string]string{
	`{effect: allow, host: a.test, method: GET}`:                        `did you mean "methods"?`,
	`{effect: alow, host: a.test}`:                                      `did you mean "allow"?`,
	`{effect: allow, host: "https://a.test/v1"}`:                        `write "a.test"`,
	`{effect: allow, host: "a.test:8443"}`:                              `write host: "a.test" and port: 8443`,
	`{effect: allow, host: 192.0.2.1}`:                                  "is an address",
	`{effect: allow, host: "a*.test"}`:                                  "whole leading labels",
	`{effect: allow, host: *.a.test}`:                                   "quote a value that starts with *",
	`{effect: allow, host: a.test, host: b.test}`:                       "already given on line 4",
	`{effect: allow, host: a.test, hosts: [b.test]}`:                    "both host and hosts",
	`{effect: allow}`:                                                   "host is missing",
	`{host: a.test}`:                                                    "no effect",
	`pip`:                                                               "must be keys with values",
	`{preset: pipp}`:                                                    `did you mean "pip"?`,
	`{preset: pip, methods: [POST]}`:                                    `a preset has no key "methods"`,
	`{preset: pip, repos: [a/b]}`:                                       "takes no repos",
	`{preset: github-contributor}`:                                      "needs its repositories",
	`{effect: allow, host: a.test, git: {}}`:                            "every ref",
	`{effect: allow, host: a.test, git: {refs: "a/${task.name}"}}`:      "unknown parameter",
	`{effect: allow, host: a.test, git: {refs: "main, dev"}}`:           "cannot name a ref",
	`{effect: allow, host: a.test, git: {actions: [push]}}`:             "use one of delete, write",
	`{effect: allow, host: a.test, graphql: {arguments: {a: b}}}`:       "needs queries",
	`{effect: allow, host: a.test, graphql: {queries: "a { b }"}}`:      "not a field's name",
	`{effect: deny, host: a.test, model: {record_text: true}}`:          "belongs in an allow rule",
	`{effect: allow, host: a.test, model: {names: a}, mcp: {tools: a}}`: "a rule for each",
	`{effect: allow, host: a.test, methods: []}`:                        "empty list",
	`{effect: allow, host: a.test, paths: }`:                            "has no value",
	`{effect: deny, host: a.test, methods: [DELTE]}`:                    `did you mean "DELETE"?`,
	`{effect: deny, host: a.test, methods: "GET, PUT"}`:                 "[GET, POST]",
	`{effect: deny, host: a.test, paths: "/a, /b"}`:                     "[/a, /b]",
	`{effect: deny, host: a.test, paths: [admin]}`:                      "does not start with /",
	`{effect: deny, host: a.test, paths: ["/a?b=1"]}`:                   "under `query`",
	`{effect: deny, host: a.test, paths: ["/u/{id}"]}`:                  "write *",
	`{effect: deny, host: a.test, paths: ["/u/:id"]}`:                   "write *",
	`{effect: deny, host: a.test, paths: ["/a**"]}`:                     "write it alone",
	`{effect: deny, host: a.test, mcp: {}}`:                             "needs tools or methods",
	`{effect: deny, host: a.test, mcp: {tools: "a, b"}}`:                "[a, b]",
	`{effect: deny, host: a.test, marks: [a]}`:                          "mean nothing in a deny rule",
	`{effect: allow, host: a.test, port: 65536}`:                        "from 1 to 65535",
	`{effect: allow, host: a.test, protocol: tcp}`:                      "needs a port",
	`{effect: allow, host: a, protocol: tls, paths: /a}`:                "cannot see into tls",
	`{<<: {effect: allow}, host: a.test}`:                               "merge",
	`{effect: deny, host: a.test, when: request.mehtod}`:                "request.method",
	`{effect: deny, host: a.test, when: request.method}`:                "not true or false",
	`{effect: deny, host: a, when: ! true}`:                             "quote the condition",
	`{effect: deny, host: a, when: !has(a.b) true}`:                     "as a tag",
	`{effect: deny, host: a, when: "'a'.matches('(')"}`:                 "does not compile",
	`{effect: deny, host: a, when: "[1].map(a,[a,a])==[]"}`:             "has no bound",

	`{effect: allow, host: a, when: "'a' in task.marks"}`:               "a mark only takes access away",
	`{effect: deny, host: a, when: "!('a' in task.marks)"}`:             "could let a mark widen",
	`{effect: deny, host: a, when: "size(.task.marks) == 0"}`:           "could let a mark widen",
	`{effect: deny, host: a, when: "('a' in task.marks) == false"}`:     "could let a mark widen",
	`{effect: deny, host: a, when: "'a' in task.marks ? false : true"}`: "could let a mark widen",
}

func TestFaultsHaveALineAndAFix(t *testing.T) {
	for rule, want := range faultyRules {
		_, err := Parse("p.yaml", []byte(header+"rules:\n- "+rule))
		assert.ErrorContains(t, err, "p.yaml:4: ", rule)
		assert.ErrorContains(t, err, want, rule)
	}
	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	for source, want := range map[string]string{
		"":                           "p.yaml:1: the file is empty",
		"```yaml\n" + header + "```": "which are Markdown",
		"version: 1\ntier:\u00a0development\nrules: []": "no-break space",
		"rules: []":                           "add `version: 1`",
		"version: 2\ntier: development":       "p.yaml:1: version",
		header + "---\nrules: []":             "p.yaml:3: a second document",
		header + "rules:\n\t- preset: pip":    "p.yaml:4: found character that cannot start any token; indent with spaces",
		header + "# caf\xe9":                  "p.yaml:3: this is not UTF-8",
		header + "budgets: {requests: 0}":     "p.yaml:3: requests",
		header + "secrets: [a-b, a_b]":        "two secrets use the variable A_B",
		header + "sandbox: {writable: /proc}": "belongs to the platform",
		header + "sandbox: {writable: /a:b}":  "cannot be snapshotted",
		header + "rules: &a [*a]":             "aliases expand too far",
		bomb:                                  "aliases expand too far",
		header + "gates: [{name: a, host: a.test}, {name: a, host: b.test}]":    `two of gate "a"`,
		header + "#" + strings.Repeat("a", MaxSource):                           "larger than 256 KiB",
		"{\n\t\"version\": 1,\n\t\"tier\": \"development\",\n\t\"rule\": []\n}": `p.yaml:4: a policy has no key "rule"; did you mean "rules"?`,
		"{\"version\": 1,\n\"version\": 1}":                                     "p.yaml:2: \"version\" is already given",
	} {
		_, err := Parse("p.yaml", []byte(source))
		assert.ErrorContains(t, err, want, "%.80q", source)
	}
	_, err := Parse("p.yaml", []byte("version: 1\ntier: dev\nrules:\n- {preset: pipp}\nsecret: a"))
	require.Len(t, err, 3, "every fault is listed")
	for _, key := range []string{"mode: audit", "secrets: [a]", "sandbox: {root: true}", "purposes: [a]"} {
		_, err := ParseLimit("l.yaml", []byte(key))
		assert.ErrorContains(t, err, "l.yaml:1: a ceiling or narrowing cannot set")
	}
}

func TestCanonicalAlwaysFits(t *testing.T) {
	p := mustParse(t, thousandRules(`host: api-#.example.test, paths: ["/v1/documents/#/**", "/v1/drafts/#/*"], marks: [private-data]`))
	again, err := Parse("p", p.Canonical())
	require.NoError(t, err)
	assert.Equal(t, p.Digest(), again.Digest())

	source := header + "rules:\n"
	for i := range 1000 {
		source += fmt.Sprintf("- {preset: git-read, host: git-%d.test}\n", i)
	}
	_, err = Parse("p", []byte(source))
	assert.ErrorContains(t, err, "with presets and aliases written out")
}

func TestTiersAreCeilings(t *testing.T) {
	for body, permitted := range map[string][3]bool{
		"sandbox: {root: true}":                             {true, true, true},
		`rules: [{preset: apt}, {effect: deny, host: "*"}]`: {true, true, true},
		"mode: audit":                                                  {true, false, false},
		"rules: [{preset: public-internet}]":                           {true, false, false},
		`rules: [{effect: allow, host: "*.com"}]`:                      {true, false, false},
		`rules: [{effect: allow, host: "*.github.io"}]`:                {true, false, false},
		`rules: [{effect: allow, host: "*.example.com"}]`:              {true, true, false},
		"rules: [{effect: allow, host: a.test, protocol: tls}]":        {true, true, false},
		"rules: [{effect: allow, host: a.test, protocol: websocket}]":  {true, true, false},
		"rules: [{effect: allow, host: a, protocol: tcp, port: 5432}]": {true, true, false},
	} {
		for i, tier := range Tiers {
			_, err := Parse("p", []byte("version: 1\ntier: "+tier+"\n"+body))
			assert.Equal(t, permitted[i], err == nil, "%s in %s: %v", body, tier, err)
		}
	}
	assert.True(t, TierWithin(TierAssurance, TierAssurance))
	assert.False(t, TierWithin(TierDevelopment, TierAssurance) || TierWithin(TierRedTeam, TierDevelopment) || TierWithin("", ""))
}

func TestCanonicalHost(t *testing.T) {
	for host, want := range map[string]string{
		"A.Test.": "a.test", "Bücher.test.": "xn--bcher-kva.test", "XN--BCHER-KVA.test": "xn--bcher-kva.test", "ａ。test": "a.test",
		"_srv.r3---sn-a.test": "_srv.r3---sn-a.test", "1.2.3.4.test": "1.2.3.4.test", "faß.test": "xn--fa-hia.test",
	} {
		got, err := CanonicalHost(host)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, host := range []string{
		"", ".", "a..test", "a.test..", ".a.test", "-a.test", "a b.test", "a.test:443", "a.test/", "u@a.test", "a.test\x00", "a%2e.test", "*.a.test", "\xff.test",
		"192.0.2.1", "192.0.2.1.", "192.1", "3221225985", "0xC0000201", "0300.0.2.1", "１９２.０.２.１", "2001:db8::1", "[2001:db8::1]", "xn--a.test",
		strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 127) + "test",
	} {
		_, err := CanonicalHost(host)
		assert.Error(t, err, "%q", host)
	}
}
