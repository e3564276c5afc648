package gateway

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

const (
	chatURL    = "https://api.openai.com/v1/chat/completions"
	firstToken = `data: {"choices":[{"delta":{"content":"first"}}]}` + "\n\n"
	lastToken  = `data: {"choices":[],"usage":{"prompt_tokens":60,"completion_tokens":10}}` + "\n\n"
)

func prompt(model string) io.Reader {
	return strings.NewReader(`{"model":"` + model + `","max_tokens":500,"messages":[{"role":"user","content":"private words"}]}`)
}

// serveModel does what the model's name says, after one token.
func (w *world) serveModel() {
	w.serve(func(rw http.ResponseWriter, r *http.Request) {
		asked := string(must(io.ReadAll(r.Body)))
		if rw.Header().Set("Content-Type", "text/event-stream"); strings.Contains(asked, "fail") {
			rw.WriteHeader(http.StatusTooManyRequests)
			return
		}
		_, _ = io.WriteString(rw, firstToken)
		switch _ = http.NewResponseController(rw).Flush(); {
		case strings.Contains(asked, "wait"):
			<-r.Context().Done()
		case strings.Contains(asked, "uncounted"):
		case strings.Contains(asked, "garble"):
			_, _ = io.WriteString(rw, "data: {garbled\n\n"+lastToken)
		default:
			_, _ = io.WriteString(rw, lastToken)
		}
	}, "api.openai.com:443")
}

var asJSON = []string{"Content-Type", "application/json", "Accept-Encoding", "br"}

func TestCallsAreCountedAgainstTheTasksBudget(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serveModel()
		budgeted := rules("rules: [{preset: openai}]\nbudgets: {tokens: 100}")
		b, sibling := w.open(budgeted), w.open(budgeted)
		assert.Equal(t, 429, b.client(http2).do("POST", chatURL, prompt("fail"), asJSON...).status)
		assert.Equal(t, "the provider answered 429", b.await(EventReply, 1).Call.Error)
		for range 2 {
			assert.Equal(t, firstToken+lastToken, b.client(http2).do("POST", chatURL, prompt("m"), asJSON...).body)
		}
		assert.Equal(t, CodeBudgetExhausted, sibling.client(http2).do("POST", chatURL, prompt("m"), asJSON...).code)
		assert.Equal(t, judged.ModelCall{Format: policy.FormatChat, Model: "m", Tokens: wire.Tokens{In: 60, Out: 10}}, *b.await(EventReply, 3).Call)
		assert.Equal(t, []int64{120, 20}, []int64{b.Spent().TokensIn, b.Spent().TokensOut})
		assert.Equal(t, []any{3, "identity"}, []any{len(w.seen.all()), w.seen.all()[0].Header.Get("Accept-Encoding")})
		assert.NotContains(t, string(must(json.Marshal(b.events.all()))), "private words")
	})
}

func TestHangingUpOrCallingAtOnceSavesNoTokens(t *testing.T) {
	w := newWorld(t)
	w.serveModel()
	b := w.open(rules("rules: [{preset: openai, record_text: true}]\nbudgets: {tokens: 400}"))
	stream := must(b.client(false).start("POST", chatURL, prompt("wait"), asJSON...)).Body //nolint:bodyclose // below
	expect(t, stream, firstToken)
	assert.Equal(t, []policy.Part{{Role: policy.RoleUser, Text: "private words"}}, b.last(EventPrompt).Call.Parts)
	assert.Equal(t, CodeGatewayLimit, b.client(false).do("POST", chatURL, prompt("m"), asJSON...).code)
	require.NoError(t, stream.Close())
	reply := b.await(EventReply, 1).Call
	assert.Equal(t, []any{true, int64(500), "first"}, []any{reply.Estimated, reply.Tokens.Out, reply.Parts[0].Text})
	assert.Equal(t, CodeBudgetExhausted, b.client(false).do("POST", chatURL, prompt("m"), asJSON...).code)
}

func TestAskingForNoCountSavesNoTokens(t *testing.T) {
	w := newWorld(t)
	w.serveModel()
	b := w.open(rules("rules: [{preset: openai}]\nbudgets: {tokens: 1000000}"))
	disguised := `{"model":"uncounted","max_tokens":500,"n":3,"messages":[{"role":"user","content":"data: ` + strings.Repeat("word, ", 10_000) + `"}]}`
	assert.Equal(t, firstToken, b.client(false).do("POST", chatURL, strings.NewReader(disguised), asJSON...).body)
	charged := b.await(EventReply, 1).Call.Tokens
	assert.Greater(t, charged.In, int64(20_000))
	assert.Equal(t, int64(1500), charged.Out)
}

func TestWhatCannotBeRecordedOfACallDoesNotPass(t *testing.T) {
	w := newWorld(t)
	w.serveModel()
	open := rules("rules: [{preset: openai}, {preset: public-internet}]")
	full := w.open(open, func(config *SessionConfig) {
		config.Record = func(event Event, _ bool) error { return map[string]error{EventPrompt: errors.New("full")}[event.Type] }
	})
	assert.Equal(t, CodeRecordFailed, full.client(false).do("POST", chatURL, prompt("m"), asJSON...).code)
	assert.Zero(t, full.account.reserved)
	b := w.open(open)
	assert.Equal(t, http.StatusUpgradeRequired, b.client(false).get("https://api.openai.com/v1/responses", "Connection", "Upgrade", "Upgrade", "websocket").status)
	require.Empty(t, w.seen.all())

	got, err := io.ReadAll(must(b.client(false).start("POST", chatURL, prompt("garble"), asJSON...)).Body) //nolint:bodyclose // it is read to its end
	require.Error(t, err)
	assert.Contains(t, string(got), "Cut by the Bulkhead gateway: the model's reply is malformed")
	assert.NotContains(t, string(got), "prompt_tokens")
	assert.Contains(t, b.await(EventReply, 1).Call.Error, "is not JSON")
}
