package policy

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPortsAndVolumesNeedEveryLayer(t *testing.T) {
	own := stackOf(t, "ports: [80, 3000-3009, {port: 8080, public: true}]\nvolumes: [data, {name: 'ro-*', read_only: true}]")
	allowed := func(stack Stack) (all []string) {
		for _, port := range []uint16{80, 81, 3009, 3010, 8080} {
			for public, label := range map[bool]string{false: "", true: "+public"} {
				if stack.CheckPort(port, public) == nil {
					all = append(all, fmt.Sprint(port, label))
				}
			}
		}
		for _, name := range []string{"data", "data2", "ro-a"} {
			for readOnly, label := range map[bool]string{true: "", false: "+write"} {
				if stack.CheckVolume(name, readOnly) == nil {
					all = append(all, name+label)
				}
			}
		}
		return all
	}
	for limit, want := range map[string]string{
		"{}":                                 "80 3009 8080 8080+public data data+write ro-a",
		"{ports: [], volumes: []}":           "",
		"{ports: [1-65535], volumes: ['*']}": "80 3009 8080 data data+write ro-a",
		"volumes: [{name: data, read_only: true}]": "80 3009 8080 8080+public data",
	} {
		assert.ElementsMatch(t, strings.Fields(want), allowed(append(slices.Clone(own), mustLimit(t, limit))), limit)
	}
	assert.Empty(t, allowed(alone(Default)))
	assert.Empty(t, allowed(Stack{mustLimit(t, "{ports: [80], volumes: [data]}")}), "a limit grants nothing")
	assert.ElementsMatch(t, []string{"81", "data2", "data2+write"}, allowed(allowing(t, "port:81", "volume:data2")))
}

func TestBadPortsVolumesAndImagesAreNamed(t *testing.T) {
	for line, cause := range map[string]string{
		"ports: [0]": "port", "ports: [9-1]": "lower port", "ports: [{public: true}]": "needs a port", "ports: [{port: 80, public: true}]": "forbids public",
		"volumes: ['a*b']": "volume's name", "images: {registries: ['https://a.test']}": "host with any path", "images: {keys: [cosign.pub]}": "content of a public key",
	} {
		_, err := Parse("p", []byte("version: 1\ntier: assurance\n"+line))
		assert.ErrorContains(t, err, cause, line)
	}
}

func TestImagesByTier(t *testing.T) {
	public, _, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	der, err := x509.MarshalPKIXPublicKey(public)
	require.NoError(t, err)
	open, keyed := stackOf(t, ""), stackOf(t, fmt.Sprintf("images: {registries: [a.test/team], keys: [%q]}", base64.StdEncoding.EncodeToString(der)))
	signed := func(repository string) Provenance {
		return Provenance{Repository: repository, SignedBy: func(key []byte) bool { return bytes.Equal(key, der) }}
	}
	for i, c := range []struct {
		stack Stack
		tier  string
		image Provenance
		cause string
	}{
		{open, TierDevelopment, Provenance{Uploaded: true}, ""},
		{keyed, TierAssurance, Provenance{}, ""},
		{keyed, TierAssurance, signed("a.test/team/app"), ""},
		{keyed, TierDevelopment, signed("a.test/teammate"), "only from"},
		{keyed, TierDevelopment, Provenance{Uploaded: true}, "only from"},
		{keyed, TierDevelopment, Provenance{Repository: "a.test/team/app"}, "no cosign signature"},
		{open, TierRedTeam, signed("a.test/team/app"), "only signed"},
		{open, TierAssurance, Provenance{BuiltIn: []string{TierDevelopment}}, "built outside"},
	} {
		if err := c.stack.CheckImage(c.tier, c.image); c.cause == "" {
			assert.NoError(t, err, i)
		} else {
			assert.ErrorContains(t, err, c.cause, i)
		}
	}
}
