// Package authority makes the certificates under which the gateway ends TLS: a
// root for each tenant, which its sandboxes trust, short-lived intermediates for
// workers, and leaves for hosts. Keys are ECDSA P-256 in PKCS #8.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"time"
)

const (
	rootLifetime = 20 * 365 * 24 * time.Hour
	// skew is how far a verifier's clock may be behind the signer's.
	skew = 24 * time.Hour
)

// NewRoot makes a tenant's root.
func NewRoot(tenantID string) (certDER, keyDER []byte, err error) {
	template := authorityTemplate("Bulkhead root "+tenantID, time.Now().Add(rootLifetime))
	template.MaxPathLen = 1
	return newAuthority(template, nil)
}

// NewIntermediate makes an authority that can sign leaves, and nothing else,
// until its lifetime or the root's is over.
func NewIntermediate(rootCertDER, rootKeyDER []byte, lifetime time.Duration) (certDER, keyDER []byte, err error) {
	if lifetime <= 0 {
		return nil, nil, errors.New("an intermediate needs a positive lifetime")
	}
	root, err := parseSigner(rootCertDER, rootKeyDER)
	if err != nil {
		return nil, nil, err
	}
	template := authorityTemplate("Bulkhead gateway", time.Now().Add(min(lifetime, time.Until(root.cert.NotAfter))))
	template.MaxPathLenZero = true
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	return newAuthority(template, root)
}

// authorityTemplate leaves the serial number and the key identifiers, which
// strict verifiers demand, for crypto/x509 to fill in.
func authorityTemplate(name string, expires time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Bulkhead"}, CommonName: name},
		NotBefore: time.Now().Add(-skew), NotAfter: expires,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
}

// newAuthority signs the template with parent, or with its own key if that is nil.
func newAuthority(template *x509.Certificate, parent *signer) (certDER, keyDER []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if parent == nil {
		parent = &signer{cert: template, key: key}
	}
	if certDER, err = parent.sign(template, key); err != nil {
		return nil, nil, err
	}
	keyDER, err = x509.MarshalPKCS8PrivateKey(key)
	return certDER, keyDER, err
}

type signer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func parseSigner(certDER, keyDER []byte) (*signer, error) {
	cert, err := x509.ParseCertificate(certDER)
	if err != nil {
		return nil, fmt.Errorf("the authority's certificate: %w", err)
	}
	parsed, err := x509.ParsePKCS8PrivateKey(keyDER)
	if err != nil {
		return nil, fmt.Errorf("the authority's key: %w", err)
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	switch {
	case !ok || !key.PublicKey.Equal(cert.PublicKey):
		return nil, errors.New("the authority's key does not belong to its certificate")
	case time.Now().After(cert.NotAfter):
		return nil, errors.New("the authority's certificate has expired")
	}
	return &signer{cert: cert, key: key}, nil
}

func (s *signer) sign(template *x509.Certificate, subject *ecdsa.PrivateKey) ([]byte, error) {
	return x509.CreateCertificate(rand.Reader, template, s.cert, &subject.PublicKey, s.key)
}
