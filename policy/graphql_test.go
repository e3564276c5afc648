package policy

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const graphQLAt = "POST https://a.test/graphql"

var disguises = []string{
	gql(`mutation { erase }`),
	gql(`mutation save { save: erase }`),
	gql(`mutation { save ...F } fragment F on Mutation { ...G } fragment G on Mutation { ...F erase }`),
	gql(`mutation { ... on Mutation { ... { erase @skip(if: true) } } }`),
	gql("mutation { save # \r\n erase }"),
	`{"query":"query A { read } mutation B { erase }","operationName":"A"}`,
	`{"query":"mutation { \u0065rase }"}`,
	"[" + gql("{ read }") + "," + gql("mutation { erase }") + "]",
}

var malformedQueries = map[string]string{
	`{"query":"{ read"}`: "does not parse",
	`{"query":7}`:        "no GraphQL operation",
	`{"query":"{ read }","Query":"mutation { erase }"}`:                               "twice",
	`{"query":"{ read }","id":"stored"}`:                                              "send only",
	`{"query":"{ read }","extensions":{"persistedQuery":{}}}`:                         "send only",
	`{"query":"{ read }","variables":"{}"}`:                                           "not an object",
	`{"query":"query($a: ID) { read(a: $a) }","variables":{"A":1}}`:                   "another case",
	`{"query":"{ read }","extensions":"{}"}`:                                          "send only",
	gql(`{ read(a: ["""a""""""x"]) } mutation { erase } { read(a: [ #"""` + "\n]) }"): "block string",
	`[]`:                                     "1 to 100",
	gql("{ read # \r erase \n }"):            "line end",
	gql(`{ ...F }`):                          "not defined",
	gql(`{ read(a: $a) }`):                   "not defined",
	gql(`{ read(a: 1, a: 2) }`):              "twice",
	gql(`{ read(a: {b: 1, b: 2}) }`):         "twice",
	gql(`{ read(a: 1e999) }`):                "out of range",
	gql(`{ ...F } fragment F on Q { ...F }`): "no field",
	gql(`{ ...F } fragment F on Q { read } fragment F on Q { erase }`): "defined twice",
	gql("{" + strings.Repeat(" read", 101) + "}"):                      "more than 100",
	gql(strings.Repeat("{ a ", 50_000)):                                "does not parse",
}

func TestGraphQLRulesMatchFieldsHoweverTheyAreWritten(t *testing.T) {
	listed := stackOf(t, `rules: [{effect: allow, host: a.test, graphql: {queries: ["*"], mutations: [save]}}]`)
	excepted := stackOf(t, `rules: [{effect: allow, host: a.test}, {effect: deny, host: a.test, graphql: {mutations: [erase]}}]`)
	for _, body := range disguises {
		requireCodes(t, listed, [][3]string{{graphQLAt, body, CodeNoRule}})
		requireCodes(t, excepted, [][3]string{{graphQLAt, body, CodeDeniedByRule}})
	}
	inQuery := "https://a.test/graphql?query=" + url.QueryEscape("mutation { erase }")
	requireCodes(t, excepted, [][3]string{
		{graphQLAt, gql(`mutation erase { erase: save }`), Allow}, {graphQLAt, gql(`{ erase }`), Allow},
		{inQuery, "", CodeDeniedByRule}, {"POST " + inQuery, gql("{ read }"), CodeUnreadableBody}, {inQuery + "&query=%7Ba%7D", "", CodeUnreadableBody},
	})
	besideMCP := stackOf(t, `rules: [{effect: allow, host: a.test, mcp: {tools: [read]}}, {effect: deny, host: a.test, graphql: {mutations: [erase]}}]`)
	requireCodes(t, besideMCP, [][3]string{{inQuery, "", CodeDeniedByRule}})
	for body, reason := range malformedQueries {
		d := decided(t, excepted, graphQLAt, body)
		assert.Equal(t, CodeUnreadableBody, d.Code, "%.80s", body)
		assert.Contains(t, d.Reason, reason, "%.80s", body)
	}
}

func TestGraphQLArgumentsAndSelections(t *testing.T) {
	const withDefault = `{"query":"mutation($to: String = \"own\") { send(input: {to: $to, n: 1}) { id } }"`
	var doubling strings.Builder
	for i := range 200 {
		fmt.Fprintf(&doubling, " fragment F%d on T { a { ...F%[2]d } b { ...F%[2]d } }", i, i+1)
	}
	requireCodes(t, stackOf(t, `rules:
- {effect: allow, host: a.test, graphql: {mutations: [send], arguments: {input.to: [own]}}, when: "graphql.field != 'send' || graphql.arguments.input.n < 5"}
- {effect: allow, host: a.test, graphql: {queries: [user]}}
- {effect: deny, host: a.test, when: "'email' in graphql.selected"}`), [][3]string{
		{graphQLAt, withDefault + `}`, Allow},
		{graphQLAt, withDefault + `,"variables":{"to":"theirs"}}`, CodeNoRule},
		{graphQLAt, withDefault + `,"variables":{"to":null}}`, CodeNoRule},
		{graphQLAt, `{"query":"mutation($i: I) { send(input: $i) }","variables":{"i":{"to":"own","n":9}}}`, CodeNoRule},
		{graphQLAt, gql(`{ user { email: name } }`), Allow},
		{graphQLAt, gql(`{ user { ...F0 } }` + doubling.String() + ` fragment F200 on T { name: email }`), CodeDeniedByRule},
	})
}

func FuzzGraphQL(f *testing.F) {
	for body := range malformedQueries {
		f.Add(body[:min(len(body), 1000)])
	}
	for _, body := range disguises {
		f.Add(body)
	}
	listed := stackOf(f, `rules: [{effect: allow, host: a.test, graphql: {queries: ["*"], mutations: [save]}}]`)
	excepted := stackOf(f, `rules: [{effect: allow, host: a.test}, {effect: deny, host: a.test, graphql: {mutations: [erase]}}]`)
	f.Fuzz(func(t *testing.T, body string) {
		if decided(t, listed, graphQLAt, body).Effect == Allow {
			require.Equal(t, Allow, decided(t, excepted, graphQLAt, body).Effect)
		}
	})
}
