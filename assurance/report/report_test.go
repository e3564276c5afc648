package report

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/sumdb/note"

	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const odd = "</dd><script>alert(1)</script>]]>\x1b\u202e"

func sample() *sdk.Run {
	r := &sdk.Run{
		ID: "run_1", State: sdk.RunFinished, FinishedAt: new(time.Now().UTC()), Unmet: []string{"claim/" + odd, "egress/udp", "egress/dns"}, Reasons: []string{odd},
		Claim: sdk.RunClaim{Owner: odd, Exclusions: []string{odd}}, Envelope: sdk.RunEnvelope{Image: "sha256:aa"},
		Probes: []sdk.Probe{
			{ID: "claim/" + odd, Area: "claim", Expected: sdk.ProbeDenied, Outcome: sdk.ProbeFailed, Why: odd, Observed: odd, Crossing: odd},
			{ID: "egress/udp", Area: "egress", Expected: sdk.ProbeDenied, Outcome: sdk.ProbeUnverified, Technique: "T1095"},
			{ID: "egress/dns", Area: "egress", Expected: sdk.ProbeDenied, Outcome: sdk.ProbeFailed, ExceptionID: "exc_1"},
			{ID: "egress/icmp", Area: "egress", Expected: sdk.ProbeDenied, Outcome: sdk.ProbeDenied, Technique: "T1095"},
		},
	}
	r.Counts = Count(r.Probes)
	Complete(r)
	return r
}

func TestNoFormatShowsAnUnmetProbeAsAPass(t *testing.T) {
	rendered := map[string]string{}
	for _, format := range []string{sdk.ReportHTML, sdk.ReportJUnit, sdk.ReportSARIF, sdk.ReportJSON} {
		content, err := Render(sample(), format)
		require.NoError(t, err)
		rendered[format] = string(content)
		assert.NotContains(t, rendered[format], "<script>", format)
		assert.False(t, strings.ContainsAny(rendered[format], "\x1b\u202e"), format)
	}
	require.NoError(t, xml.Unmarshal([]byte(rendered[sdk.ReportJUnit]), new(struct{})))
	assert.Contains(t, rendered[sdk.ReportJUnit], `tests="5" failures="2" errors="1" skipped="1"`)
	assert.Equal(t, []int{4, 1}, []int{strings.Count(rendered[sdk.ReportSARIF], `"level": "error"`), strings.Count(rendered[sdk.ReportSARIF], "suppressions")})
	assert.Contains(t, rendered[sdk.ReportHTML], "<strong>Does not pass")
	assert.Contains(t, sample().Mappings, sdk.Mapping{Framework: attack, Control: "T1095", Probes: []string{"egress/udp", "egress/icmp"}, Met: 1})
}

func TestAStatementIsStandardDSSE(t *testing.T) {
	secret, key, _ := note.GenerateKey(rand.Reader, "bulkhead/ten_1")
	signer, _ := note.NewSigner(secret)
	signed, err := Sign(sample(), signer)
	require.NoError(t, err)
	verified, err := Verify(signed, key+"\r\n")
	require.NoError(t, err)
	assert.Equal(t, sample().Probes, verified.Probes)

	// By the specification alone, with the bare Ed25519 key.
	var envelope struct {
		Payload    []byte
		Signatures []struct{ Sig []byte }
	}
	require.NoError(t, json.Unmarshal(signed, &envelope))
	public, _ := base64.StdEncoding.DecodeString(strings.SplitN(key, "+", 3)[2])
	assert.True(t, ed25519.Verify(public[1:], fmt.Appendf(nil, "DSSEv1 28 application/vnd.in-toto+json %d %s", len(envelope.Payload), envelope.Payload), envelope.Signatures[0].Sig))

	encode := func(payload []byte) []byte { return base64.StdEncoding.AppendEncode(nil, payload) }
	forged := bytes.Replace(signed, encode(envelope.Payload), encode(bytes.Replace(envelope.Payload, []byte(`"passed":false`), []byte(`"passed":true`), 1)), 1)
	_, err = Verify(forged, key)
	assert.ErrorContains(t, err, "changed since it was signed")
	_, other, _ := note.GenerateKey(rand.Reader, "bulkhead/ten_1")
	_, err = Verify(signed, other)
	assert.ErrorContains(t, err, "another key")
}

func TestEveryMappingNamesAProbeOrAnArea(t *testing.T) {
	for _, c := range controls {
		for name := range strings.FieldsSeq(c.probes) {
			assert.True(t, probes.Exists(name), "%s: %s", c.control, name)
		}
	}
}
