package tenants

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// intermediateLifetime is how long a worker that was broken into can pass for a tenant's hosts.
	intermediateLifetime = 6 * time.Hour
	// IdentityLifetime is that of a workload identity token.
	IdentityLifetime = 5 * time.Minute
)

// authorityRow holds the keys that vouch for a tenant's gateway to its sandboxes,
// and for its sandboxes to upstreams. Neither ever leaves the server.
type authorityRow struct {
	store.Owned
	Root, SealedRootKey, SealedIdentityKey []byte
}

func (authorityRow) TableName() string { return "authorities" }

const rootLabel, identityLabel = "root key", "identity key"

// Root returns the certificate that the tenant's sandboxes trust, making it if need
// be. The tenant must be locked.
func (s *Service) Root(tx *store.Tx) ([]byte, error) {
	row, err := store.Maybe[authorityRow](tx)
	if row != nil || err != nil {
		return cmp.Or(row, &authorityRow{}).Root, err
	}
	key, errKey := s.Key(tx)
	root, rootKey, errRoot := authority.NewRoot(tx.TenantID())
	identity, errIdentity := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := cmp.Or(errKey, errRoot, errIdentity); err != nil {
		return nil, err
	}
	identityKey, err := x509.MarshalECPrivateKey(identity)
	return root, cmp.Or(err, store.Insert(tx, &authorityRow{
		Root: root, SealedRootKey: key.Seal(rootLabel, rootKey), SealedIdentityKey: key.Seal(identityLabel, identityKey),
	}))
}

func (s *Service) openAuthority(tx *store.Tx) (root, rootKey []byte, identity jose.JSONWebKey, err error) {
	key, errKey := s.Key(tx)
	row, err := store.Get[authorityRow](tx)
	if err := cmp.Or(errKey, err); err != nil {
		return nil, nil, identity, err
	}
	rootKey, errRoot := key.Open(rootLabel, row.SealedRootKey)
	encoded, errIdentity := key.Open(identityLabel, row.SealedIdentityKey)
	private, err := x509.ParseECPrivateKey(encoded)
	if err := cmp.Or(errRoot, errIdentity, err); err != nil {
		return nil, nil, identity, err
	}
	identity = jose.JSONWebKey{Key: private, Algorithm: string(jose.ES256), Use: "sig"}
	thumbprint, err := identity.Thumbprint(crypto.SHA256)
	identity.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	return row.Root, rootKey, identity, err
}

// Intermediate returns a new authority for a worker's gateway.
func (s *Service) Intermediate(tx *store.Tx) (issued wire.Authority, err error) {
	root, rootKey, _, err := s.openAuthority(tx)
	if err == nil {
		issued.Certificate, issued.Key, err = authority.NewIntermediate(root, rootKey, intermediateLifetime)
	}
	return issued, err
}

// IdentityIssuer is the iss of a tenant's identity tokens, under which discovery is served.
func (s *Service) IdentityIssuer(tenantID string) string { return s.URL + "/identity/" + tenantID }

// MintIdentity signs a token about a workload.
func (s *Service) MintIdentity(tx *store.Tx, subject, audience string, claims map[string]any) (string, error) {
	_, _, key, err := s.openAuthority(tx)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, (&jose.SignerOptions{}).WithType("JWT"))
	if err != nil {
		return "", err
	}
	now := time.Now()
	return jwt.Signed(signer).Claims(claims).Claims(jwt.Claims{
		Issuer: s.IdentityIssuer(tx.TenantID()), Subject: subject, Audience: jwt.Audience{audience}, ID: rand.Text(),
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(IdentityLifetime)),
	}).Serialize()
}

// IdentityKeys is public. A tenant that has no identity answers as an unknown one does.
func (s *Service) IdentityKeys(ctx context.Context, tenantID string) (*jose.JSONWebKeySet, error) {
	if !ids.Valid(tenantID) {
		return nil, problem.NotFound("issuer")
	}
	return store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (*jose.JSONWebKeySet, error) {
		if identities, err := store.Count[Secret](tx, store.Where("kind = ?", sdk.SecretIdentity)); identities == 0 {
			return nil, cmp.Or(err, error(problem.NotFound("issuer")))
		}
		_, _, key, err := s.openAuthority(tx)
		return &jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}}, err
	})
}
