package authority

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func chain(t *testing.T, tenantID, host string) (root, intermediate, leaf *x509.Certificate) {
	t.Helper()
	rootDER, rootKey, err := NewRoot(tenantID)
	require.NoError(t, err)
	certDER, keyDER, err := NewIntermediate(rootDER, rootKey, time.Hour)
	require.NoError(t, err)
	issuer, err := NewIssuer(certDER, keyDER)
	require.NoError(t, err)
	served, err := issuer.Leaf(host)
	require.NoError(t, err)
	return parse(t, rootDER), parse(t, served.Certificate[1]), parse(t, served.Certificate[0])
}

func parse(t *testing.T, der []byte) *x509.Certificate {
	t.Helper()
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return cert
}

func pool(certs ...*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, cert := range certs {
		p.AddCert(cert)
	}
	return p
}

func TestChainHoldsOnlyForItsTenantAndLifetime(t *testing.T) {
	for _, host := range []string{"api.test", "198.18.0.9", strings.Repeat("long.", 40) + "test"} {
		root, intermediate, leaf := chain(t, "ten_a", host)
		stranger, _, _ := chain(t, "ten_a", host)
		verify := func(root *x509.Certificate, offset time.Duration) error {
			_, err := leaf.Verify(x509.VerifyOptions{
				DNSName: host, Roots: pool(root), Intermediates: pool(intermediate), CurrentTime: time.Now().Add(offset),
			})
			return err
		}
		assert.NoError(t, verify(root, 0))
		assert.NoError(t, verify(root, -time.Hour), "a clock that is behind")
		assert.Error(t, verify(root, 2*time.Hour))
		assert.Error(t, verify(stranger, 0))
	}
}

func TestIntermediateCannotExtendItself(t *testing.T) {
	rootDER, rootKey, err := NewRoot("ten_a")
	require.NoError(t, err)
	certDER, keyDER, err := NewIntermediate(rootDER, rootKey, time.Hour)
	require.NoError(t, err)
	parent, err := parseSigner(certDER, keyDER)
	require.NoError(t, err)
	subDER, subKey, err := newAuthority(authorityTemplate("below", time.Now().Add(time.Hour)), parent)
	require.NoError(t, err)
	issuer, err := NewIssuer(subDER, subKey)
	require.NoError(t, err)
	served, err := issuer.Leaf("api.test")
	require.NoError(t, err)
	_, err = parse(t, served.Certificate[0]).Verify(x509.VerifyOptions{
		Roots: pool(parse(t, rootDER)), Intermediates: pool(parent.cert, parse(t, subDER)),
	})
	assert.ErrorContains(t, err, "too many intermediates")

	_, err = NewIssuer(certDER, rootKey)
	assert.ErrorContains(t, err, "does not belong")
}

// -x509_strict is the flag that Python 3.13 sets, and -CApath finds the root only
// under the right hash.
func TestOpenSSLFindsTheRootAndAcceptsTheChainStrictly(t *testing.T) {
	for _, tenantID := range []string{"ten_01AB", "  Bücher   ÜND co ", "plain"} {
		root, intermediate, leaf := chain(t, tenantID, "api.test")
		hash, err := SubjectHash(root.Raw)
		require.NoError(t, err)
		dir := t.TempDir()
		for name, cert := range map[string]*x509.Certificate{hash + ".0": root, "intermediate": intermediate, "leaf": leaf} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}), 0o600))
		}
		verify := exec.Command("openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-verify_hostname", "api.test",
			"-CApath", ".", "-untrusted", "intermediate", "leaf")
		verify.Dir = dir
		output, err := verify.CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
}
