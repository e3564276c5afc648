package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// maxCommonName is the bound that X.520 sets.
const maxCommonName = 64

// Issuer signs leaves with an intermediate.
type Issuer struct {
	intermediate *signer
	// One key serves all leaves: whoever has it has the intermediate's too.
	leafKey *ecdsa.PrivateKey
}

// NewIssuer takes what NewIntermediate returned.
func NewIssuer(certDER, keyDER []byte) (*Issuer, error) {
	intermediate, err := parseSigner(certDER, keyDER)
	if err != nil {
		return nil, err
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &Issuer{intermediate: intermediate, leafKey: leafKey}, nil
}

// Expires is when the intermediate and all of its leaves end.
func (i *Issuer) Expires() time.Time { return i.intermediate.cert.NotAfter }

// Leaf makes the chain that a server presents for a host name or an address.
func (i *Issuer) Leaf(host string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Bulkhead"}},
		NotBefore: i.intermediate.cert.NotBefore, NotAfter: i.Expires(), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := i.intermediate.sign(template, i.leafKey)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{leaf, i.intermediate.cert.Raw}, PrivateKey: i.leafKey}, nil
}
