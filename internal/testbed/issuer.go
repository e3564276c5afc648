package testbed

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Issuer is as much of an OIDC provider as bearer tokens need. Its subject "operator" is one.
type Issuer struct {
	// Config is the operators section of a server's configuration.
	Config string
	url    string
	signer jose.Signer
	web    *http.Server
}

// StartIssuer listens on host.
func StartIssuer(host string) (*Issuer, error) {
	public, private, errKey := ed25519.GenerateKey(nil)
	signer, errSigner := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err := cmp.Or(errKey, errSigner, err); err != nil {
		return nil, err
	}
	i := &Issuer{url: "http://" + listener.Addr().String(), signer: signer}
	i.Config = fmt.Sprintf("operators: [{name: staff, url: %q, audience: bulkhead, rules: [{claims: {sub: operator}, role: operator}]}]\n", i.url)
	documents := map[string]any{
		"/.well-known/openid-configuration": map[string]any{"issuer": i.url, "jwks_uri": i.url + "/keys", "id_token_signing_alg_values_supported": []string{"EdDSA"}},
		"/keys":                             jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public, Algorithm: "EdDSA", Use: "sig"}}},
	}
	i.web = &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(documents[r.URL.Path])
	})}
	go func() { _ = i.web.Serve(listener) }()
	return i, nil
}

// Token is a person's, for an hour.
func (i *Issuer) Token(subject string) string {
	token, _ := jwt.Signed(i.signer).Claims(jwt.Claims{
		Issuer: i.url, Subject: subject, Audience: jwt.Audience{"bulkhead"}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}).Serialize()
	return token
}

// Close stops it.
func (i *Issuer) Close() { _ = i.web.Close() }
