package tenants

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants/idp"
)

const (
	// SignInLifetime is also the longest that a change of claims at the issuer goes unseen.
	SignInLifetime = 12 * time.Hour
	// FlowLifetime is how long a person has to finish signing in.
	FlowLifetime = 10 * time.Minute
)

// signIn keeps the claims, not the roles, so the rules of the moment always apply.
type signIn struct {
	Hash        string `gorm:"primaryKey"`
	ViaTenantID *string
	IssuerID    string
	PersonID    string
	Claims      idp.Claims `gorm:"serializer:json"`
	ExpiresAt   time.Time
}

// insert bounds what one issuer, which a tenant may control, can store. A person's
// oldest sign-ins give way, so that nobody fills an issuer that others share.
func (row *signIn) insert(tx *store.Tx) error {
	const perIssuer, perPerson = 10_000, 50
	through := store.Where("issuer_id = ?", row.IssuerID)
	own, err := store.Aggregate[signIn, []string](tx, "hash", through, store.Where("person_id = ?", row.PersonID), store.OrderBy("expires_at DESC"))
	if err == nil && len(own) >= perPerson {
		_, err = store.Delete[signIn](tx, store.Where("hash IN ?", own[perPerson-1:]))
	}
	return cmp.Or(err, store.RequireRoom[signIn](tx, "sign-ins through one issuer", perIssuer, through), store.Insert(tx, row))
}

func (s *Service) authenticateSignIn(ctx context.Context, hash, named string) (*Caller, error) {
	ended := unauthenticated("the sign-in has ended; sign in again")
	row, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*signIn, error) {
		return store.Maybe[signIn](tx, store.Where("hash = ?", hash))
	})
	if row == nil {
		return nil, cmp.Or(err, ended)
	}
	candidates, err := s.issuersFor(ctx, *cmp.Or(row.ViaTenantID, new("")))
	if err := cmp.Or(err, checkExpiry("sign-in", row.ExpiresAt)); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(candidates, func(t *trusted) bool { return t.id == row.IssuerID })
	if i < 0 {
		return nil, ended
	}
	caller, err := s.admit(ctx, candidates[i], &idp.Token{Claims: row.Claims, ExpiresAt: row.ExpiresAt}, named)
	if err == nil {
		caller.signInHash = hash
	}
	return caller, err
}

// SignOut ends the sign-in that the caller used.
func (s *Service) SignOut(ctx context.Context, caller *Caller) error {
	if caller.glassID != "" {
		return s.endGlass(ctx, caller)
	} else if caller.signInHash == "" {
		return problem.New(sdk.CodeConflict, "the credential is not a sign-in")
	}
	return s.DB.Update(ctx, caller.reach(), func(tx *store.Tx) error {
		s.accessChanged(tx)
		_, err := store.Delete[signIn](tx, store.Where("hash = ?", caller.signInHash))
		homes, errHomes := caller.homes(tx)
		for _, tenantID := range homes {
			s.Evidence.Note(tx.Within(tenantID), caller.Deed("person.sign_out", nil))
		}
		return cmp.Or(err, errHomes)
	})
}

// choice is how a sign-in page names an issuer.
func (t *trusted) choice() string {
	if t.tenantID == "" {
		return t.path()
	}
	return t.name
}

// SignInChoices names the issuers through which a person can sign in to a tenant,
// or with none named, to the platform.
func (s *Service) SignInChoices(ctx context.Context, tenant string) (choices []string, err error) {
	candidates, err := s.issuersFor(ctx, tenant)
	for _, candidate := range candidates {
		if candidate.ClientID != "" {
			choices = append(choices, candidate.choice())
		}
	}
	return choices, err
}

// pendingSignIn travels in a sealed cookie, so a sign-in that is never finished
// costs the server nothing.
type pendingSignIn struct {
	idp.Flow
	IssuerID, Next string
	ExpiresAt      time.Time
}

const pendingLabel = "pending sign-in"

func (s *Service) client(ctx context.Context, from *trusted) (idp.Client, error) {
	client := idp.Client{ID: from.ClientID, Secret: from.ClientSecret, RedirectURI: s.redirectURI(from), Scopes: from.Scopes}
	if len(client.Scopes) == 0 {
		client.Scopes = []string{"profile", "email"}
	}
	if from.tenantID == "" {
		return client, nil
	}
	secret, err := store.View(ctx, s.DB, store.Tenant(from.tenantID), func(tx *store.Tx) ([]byte, error) {
		key, errKey := s.Key(tx)
		row, err := store.Get[issuer](tx, store.ByID(from.id))
		if err := cmp.Or(errKey, err); err != nil {
			return nil, err
		}
		return key.Open(row.ID, row.SealedSecret)
	})
	client.Secret = string(secret)
	return client, err
}

// pickIssuer finds an issuer that people can sign in through, with our client there.
func (s *Service) pickIssuer(ctx context.Context, tenant string, wanted func(*trusted) bool) (*trusted, idp.Client, error) {
	candidates, err := s.issuersFor(ctx, tenant)
	for _, candidate := range candidates {
		if candidate.ClientID != "" && wanted(candidate) {
			client, err := s.client(ctx, candidate)
			return candidate, client, err
		}
	}
	return nil, idp.Client{}, cmp.Or(err, error(problem.Invalid("issuer", "there is no such issuer to sign in through")))
}

// BeginSignIn returns the issuer's page to send the browser to, and what the
// browser must bring back to FinishSignIn.
func (s *Service) BeginSignIn(ctx context.Context, tenant, choice, next string) (page, pending string, err error) {
	from, client, err := s.pickIssuer(ctx, tenant, func(t *trusted) bool { return t.choice() == choice })
	if err != nil {
		return "", "", err
	}
	state := pendingSignIn{idp.NewFlow(), from.id, next, time.Now().Add(FlowLifetime)}
	if page, err = from.provider.SignInURL(ctx, client, state.Flow); err != nil {
		return "", "", s.explainIssuer(from, err, sdk.CodeInvalidRequest)
	}
	encoded, err := json.Marshal(state)
	return page, base64.RawURLEncoding.EncodeToString(s.MasterKey.Derive(pendingLabel).Seal(pendingLabel, encoded)), err
}

// Callback is what a browser brings back from an issuer.
type Callback struct {
	// Path is the part of the redirect URI that names the issuer.
	Path                          string
	Pending, State, Code, Refusal string
}

// FinishSignIn returns the new sign-in's secret, and where the browser was headed.
func (s *Service) FinishSignIn(ctx context.Context, callback Callback) (secret, next string, err error) {
	var state pendingSignIn
	sealed, _ := base64.RawURLEncoding.DecodeString(callback.Pending)
	encoded, _ := s.MasterKey.Derive(pendingLabel).Open(pendingLabel, sealed)
	if json.Unmarshal(encoded, &state) != nil || time.Now().After(state.ExpiresAt) ||
		subtle.ConstantTimeCompare([]byte(state.State), []byte(callback.State)) != 1 {
		return "", "", problem.Invalid("state", "this browser did not start this sign-in, or took too long; start again")
	}
	if callback.Refusal != "" {
		return "", "", problem.New(sdk.CodeInvalidRequest, "the issuer did not sign you in: %.60s", callback.Refusal)
	}
	tenant, _, _ := strings.Cut(callback.Path, "/")
	from, client, err := s.pickIssuer(ctx, tenant, func(t *trusted) bool { return t.id == state.IssuerID && t.path() == callback.Path })
	if err != nil {
		return "", "", err
	}
	token, err := from.provider.Exchange(ctx, client, state.Flow, callback.Code)
	if err != nil {
		return "", "", s.explainIssuer(from, err, sdk.CodeInvalidRequest)
	}
	const maxClaims = 32 << 10
	if claims, _ := json.Marshal(token.Claims); !token.Claims.IsPerson() || len(claims) > maxClaims {
		return "", "", forbidden("the issuer's token is not a person's, or its claims are over %d bytes", maxClaims)
	}
	secret = ids.Secret(signInPrefix)
	row := &signIn{
		Hash: ids.Hash(secret), IssuerID: from.id, PersonID: personID(from.URL, token.Claims.Subject()), Claims: token.Claims, ExpiresAt: store.Now().Add(SignInLifetime),
	}
	if from.tenantID != "" {
		row.ViaTenantID = &from.tenantID
	}
	person := &Caller{homeTenantID: from.tenantID, source: source{ID: from.id}, Me: sdk.Me{
		Kind: sdk.KindPerson, ID: row.PersonID, Name: token.Claims.Name(),
	}}
	return secret, state.Next, s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		return cmp.Or(row.insert(tx), s.recordEverywhere(tx, person, "person.sign_in", map[string]string{"issuer": from.URL}))
	})
}

// AuthenticateBrowser accepts only a sign-in. If a tenant is given, even an empty
// one, a sign-in through another tenant's issuer does not do: any site can send a
// browser through its own tenant's.
func (s *Service) AuthenticateBrowser(ctx context.Context, secret string, tenant *string) (*Caller, error) {
	caller, err := s.authenticateSignIn(ctx, ids.Hash(secret), "")
	if err == nil && tenant != nil && caller.homeTenantID != "" && *tenant != caller.Tenants[0].ID && *tenant != caller.Tenants[0].Name {
		return nil, unauthenticated("the sign-in is another tenant's")
	}
	return caller, err
}
