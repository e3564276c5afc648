package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const ourAudience = "urn:bulkhead:e2e"

// claimSet is a token's content. A nil value leaves a default claim out.
type claimSet = map[string]any

// stubHost serves issuers that sign whatever a test asks, which no real provider would.
type stubHost struct {
	*http.ServeMux
	url string
}

func newStubHost(t *testing.T) stubHost {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return stubHost{mux, server.URL}
}

type stubIssuer struct {
	url string

	mu         sync.Mutex
	document   map[string]any
	keys       []jose.JSONWebKey // the last one signs
	keyFetches int
}

// issuer serves a new issuer, whose URL ends in suffix.
func (h stubHost) issuer(t *testing.T, suffix string) *stubIssuer {
	path := "/" + rand.Text()
	s := &stubIssuer{url: h.url + path + suffix, keys: []jose.JSONWebKey{newSigningKey(t)}}
	s.document = map[string]any{
		"issuer": s.url, "jwks_uri": h.url + path + "/keys",
		"authorization_endpoint": h.url + path + "/authorize", "token_endpoint": h.url + path + "/token",
		"id_token_signing_alg_values_supported": []string{"ES256", "HS256", "none"},
	}
	serve := func(route string, reply func() any) {
		h.HandleFunc(path+route, func(w http.ResponseWriter, _ *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(reply())
		})
	}
	serve(strings.TrimSuffix(suffix, "/")+"/.well-known/openid-configuration", func() any { return s.document })
	serve("/keys", func() any {
		s.keyFetches++
		var set jose.JSONWebKeySet
		for _, key := range s.keys {
			set.Keys = append(set.Keys, key.Public())
		}
		return set
	})
	return s
}

func newSigningKey(t *testing.T) jose.JSONWebKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(jose.ES256), Use: "sig"}
}

func (s *stubIssuer) advertise(field, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.document[field] = value
}

func (s *stubIssuer) publish(keys ...jose.JSONWebKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = keys
}

func (s *stubIssuer) key() jose.JSONWebKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys[len(s.keys)-1]
}

func (s *stubIssuer) fetches() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keyFetches
}

func (s *stubIssuer) settings(rules ...sdk.ClaimRule) sdk.IssuerSettings {
	return sdk.IssuerSettings{URL: s.url, Audience: ourAudience, Rules: rules}
}

// token is never the same twice, so the server cannot have it cached.
func (s *stubIssuer) token(t *testing.T, claims claimSet) string {
	t.Helper()
	return s.tokenSignedBy(t, s.key(), claims)
}

func (s *stubIssuer) tokenSignedBy(t *testing.T, key jose.JSONWebKey, claims claimSet) string {
	t.Helper()
	all := claimSet{"iss": s.url, "aud": ourAudience, "sub": "ada", "jti": rand.Text(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil)
	require.NoError(t, err)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	require.NoError(t, err)
	return token
}

// pinIssuers is the configuration that lets tenants name these loopback URLs.
func pinIssuers(urls ...string) string {
	config := "gateway:\n  upstreams:\n"
	for _, url := range urls {
		config += fmt.Sprintf("    %[1]q: %[1]q\n", strings.TrimPrefix(url, "http://"))
	}
	return config
}

// operatorIssuer is the configuration of an issuer whose group "sre" are operators.
func operatorIssuer(name, url string) string {
	return fmt.Sprintf(`operators:
  - name: %[1]s
    url: %[2]s
    audience: %[3]s
    client_id: %[1]s
    client_secret: %[4]q
    rules: [{claims: {groups: sre}, role: operator}]
`, name, url, ourAudience, providerSecret)
}

func roleRule(role, claim, value string) sdk.ClaimRule {
	return sdk.ClaimRule{Claims: map[string]string{claim: value}, Role: role}
}

// everyoneDevelops makes a developer of each person.
var everyoneDevelops = roleRule(sdk.RoleDeveloper, "sub", "*")

// ownedTenant is a tenant that the built-in person owns.
type ownedTenant struct {
	*sdk.Tenant
	owner *sdk.Client
}

func newOwnedTenant(t *testing.T, dev *deployment) ownedTenant {
	t.Helper()
	owner := dev.Client.WithToken(dev.AdminToken)
	owner.Tenant = "dev"
	tenant, err := owner.CreateTenant(t.Context(), sdk.TenantRequest{Name: "co-" + strings.ToLower(rand.Text()[:8])})
	require.NoError(t, err)
	_, err = owner.AcceptInvitation(t.Context(), tenant.OwnerInvitation)
	require.NoError(t, err)
	owner.Tenant = tenant.ID
	return ownedTenant{tenant, owner}
}

func (c ownedTenant) trust(t *testing.T, name string, settings sdk.IssuerSettings) *sdk.Issuer {
	t.Helper()
	issuer, err := c.owner.PutIssuer(t.Context(), name, settings)
	require.NoError(t, err)
	return issuer
}

func (c ownedTenant) invite(t *testing.T, role string) string {
	t.Helper()
	invitation, err := c.owner.Invite(t.Context(), sdk.InvitationRequest{Roles: []string{role}})
	require.NoError(t, err)
	return invitation.Code
}

// as returns a client that shows token to this tenant.
func (c ownedTenant) as(token string) *sdk.Client { return c.owner.WithToken(token) }

func identityOf(t *testing.T, caller *sdk.Client) *sdk.Me {
	t.Helper()
	me, err := caller.GetMe(t.Context())
	require.NoError(t, err)
	return me
}

// tryWork makes a call that each role may make in its own tenant.
func tryWork(t *testing.T, caller *sdk.Client) error {
	_, err := sdk.Collect(caller.ListSessions(t.Context(), sdk.SessionFilter{}))
	return err
}

// tryOperating makes a call that only operators may make.
func tryOperating(t *testing.T, caller *sdk.Client) error {
	_, err := sdk.Collect(caller.ListTenants(t.Context()))
	return err
}

// requireUnauthenticated returns the refusal's detail.
func requireUnauthenticated(t *testing.T, caller *sdk.Client, cause string) string {
	t.Helper()
	_, err := caller.GetMe(t.Context())
	problem := requireProblem(t, err, sdk.CodeUnauthenticated)
	require.Contains(t, problem.Detail, cause)
	return problem.Detail
}

// requirePowerless is for a caller who is known but has been granted nothing.
func requirePowerless(t *testing.T, caller *sdk.Client) {
	t.Helper()
	me := identityOf(t, caller)
	require.Empty(t, me.Actions)
	require.False(t, me.Operator)
	requireProblem(t, tryWork(t, caller), sdk.CodeForbidden)
}
