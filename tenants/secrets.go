package tenants

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/publicsuffix"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	maxSecrets = 1000
	// Every request is searched for every decoy.
	maxDecoys = 32
	// shortestDecoy keeps a decoy from turning up in honest traffic by chance.
	shortestDecoy = 16
)

// Secret is a credential that the gateway fills in for its placeholder.
type Secret struct {
	store.Owned
	ID          string `gorm:"primaryKey"`
	Name, Kind  string
	Settings    sdk.SecretSettings `gorm:"serializer:json"`
	Placeholder string
	SealedValue []byte
	Version     int64
	UpdatedAt   time.Time
	RevokedAt   *time.Time
	// runID is set on a stand-in, which is never stored.
	runID string
}

var notRevoked = store.Where("revoked_at IS NULL")

// View implements store.Listed.
func (s Secret) View() (string, sdk.Secret) {
	return s.ID, sdk.Secret{Name: s.Name, SecretSettings: s.Settings, Version: s.Version, UpdatedAt: s.UpdatedAt}
}

// label ties a value to where it may go, so that the database alone cannot send it elsewhere.
func (s *Secret) label() string {
	label := fmt.Sprintf("%s %s %q %q", s.ID, s.Kind, s.Settings.Hosts, s.Settings.Header)
	if s.Kind == sdk.SecretAWS || s.IsMinted() {
		settings, _ := json.Marshal(s.Settings) // it is plain data
		label += " " + string(settings)
	}
	return label
}

// forbiddenSlots are what the gateway or the protocol itself reads.
var forbiddenSlots = strings.Fields("Host Connection Content-Length Content-Type Content-Encoding Transfer-Encoding Te Trailer Upgrade Keep-Alive Expect Proxy-Authorization")

// NormaliseSecret checks a request and fills in its defaults.
func NormaliseSecret(request sdk.SecretRequest) (_ sdk.SecretRequest, err error) {
	request.Kind, request.Value, request.Hosts = cmp.Or(request.Kind, sdk.SecretStatic), strings.TrimSpace(request.Value), slices.Clone(request.Hosts)
	for i, host := range request.Hosts {
		field := fmt.Sprintf("hosts[%d]", i)
		if request.Hosts[i], err = policy.CanonicalHostPattern(host); err != nil {
			return request, problem.Invalid(field, "%v", err)
		}
		below, wild := strings.CutPrefix(request.Hosts[i], "*.")
		if suffix, _ := publicsuffix.PublicSuffix(below); below == "*" || (wild && suffix == below) {
			return request, problem.Invalid(field, "anyone can have a host under %q, and would be sent the secret", host)
		}
	}
	if request.Header = http.CanonicalHeaderKey(request.Header); request.Header == "Authorization" {
		request.Header = ""
	}
	if request, err = normaliseKind(request); err != nil {
		return request, err
	}
	switch decoy, routed := request.Kind == sdk.SecretDecoy, request.Kind == sdk.SecretRouted; {
	case request.Header != "" && (!httpguts.ValidHeaderFieldName(request.Header) || slices.Contains(forbiddenSlots, request.Header)):
		return request, problem.Invalid("header", "%.100q cannot carry a secret", request.Header)
	case request.Kind != sdk.SecretGitHubApp && CheckLine("", request.Value) != nil:
		return request, problem.Invalid("value", "must be one line with no control characters, since it is sent in a header")
	case decoy && (len(request.Hosts) > 0 || request.Header != "" || request.AllowOtherCredentials):
		return request, problem.Invalid("hosts", "a decoy is never sent anywhere, so it takes only a value")
	case routed && (len(request.Hosts) > 0 || request.Header != "" || request.AllowOtherCredentials):
		return request, problem.Invalid("hosts", "a routed secret takes only a value")
	case !decoy && !routed && len(request.Hosts) == 0:
		return request, problem.Invalid("hosts", "is required: a secret is only ever sent to the hosts that it names")
	case (request.Kind == sdk.SecretStatic || routed) && request.Value == "":
		return request, problem.Invalid("value", "is required")
	case request.Kind == sdk.SecretIdentity && request.Value != "":
		return request, problem.Invalid("value", "an identity has none; its tokens are minted for each session")
	case request.Kind != sdk.SecretIdentity && request.Kind != sdk.SecretOAuth && request.Audience != "":
		return request, problem.Invalid("audience", "is only for an identity or an OAuth client")
	case decoy && request.Value != "" && len(request.Value) < shortestDecoy:
		return request, problem.Invalid("value", "a decoy must be at least %d characters", shortestDecoy)
	case request.Kind == sdk.SecretIdentity:
		request.Audience = cmp.Or(request.Audience, request.Hosts[0])
	}
	return request, nil
}

// PutSecret creates or rotates a secret. Its hosts change only along with its
// value, so nobody can redirect one that they do not know.
func (s *Service) PutSecret(ctx context.Context, caller *Caller, name string, request sdk.SecretRequest) (*sdk.Secret, error) {
	request, err := NormaliseSecret(request)
	if err := cmp.Or(caller.Require(sdk.ActionSecretsWrite), checkPlainName(name), caller.Binding.RequireSecret(name), err); err != nil {
		return nil, err
	}
	if request.Kind == sdk.SecretIdentity && caller.Binding != nil && !slices.Equal(request.Hosts, []string{request.Audience}) {
		return nil, forbidden("an identity that goes to any host but its audience takes a signed-in owner")
	}
	if err := s.checkMintURL(caller.TenantID, request.SecretSettings); err != nil {
		return nil, err
	}
	change := Change{Type: "secret.put", Secret: name, Request: request.SecretSettings}
	return Administer(ctx, s, caller, sdk.ActionSecretsWrite, change, func(tx *store.Tx) (*sdk.Secret, error) {
		key, errKey := s.Key(tx)
		old, errOld := store.Maybe[Secret](tx, named(name))
		row := cmp.Or(old, &Secret{ID: ids.New("sec"), Name: name, Kind: request.Kind, Placeholder: "bulkhead-placeholder-" + strings.ToLower(rand.Text())})
		// Sandboxes hold a decoy's value itself, and a placeholder for any other.
		if wasDecoy := row.Kind == sdk.SecretDecoy; wasDecoy != (request.Kind == sdk.SecretDecoy) {
			return nil, problem.New(sdk.CodeConflict, "a name cannot change between a decoy and a real secret; choose another")
		} else if wasDecoy && row.SealedValue != nil {
			return nil, problem.New(sdk.CodeConflict, "a decoy cannot be rotated, since sandboxes hold its value; add another")
		} else if wasDecoy && request.Value == "" {
			request.Value = strings.ToLower(rand.Text() + rand.Text())[:40]
		}
		row.Kind, row.Settings, row.Version, row.UpdatedAt, row.RevokedAt = request.Kind, request.SecretSettings, row.Version+1, store.Now(), nil
		row.SealedValue = key.Seal(row.label(), []byte(sealedPart(request)))
		others := store.Where("name <> ? AND revoked_at IS NULL", name)
		err := cmp.Or(errKey, errOld, store.RequireRoom[Secret](tx, "secrets", maxSecrets, others))
		if row.Kind == sdk.SecretDecoy {
			err = cmp.Or(err, store.RequireRoom[Secret](tx, "decoys", maxDecoys, others, isDecoy))
		}
		if row.Kind == sdk.SecretIdentity && err == nil {
			_, err = s.Root(tx) // so that its keys can be fetched before any session
		}
		_, errDelete := store.Delete[Secret](tx, named(name))
		return s.showSecret(row, cmp.Or(err, errDelete, store.Insert(tx, row), s.RulesChanged(tx, Affected{})))
	})
}

// sealedPart is what OpenSecret returns.
func sealedPart(request sdk.SecretRequest) string {
	if request.Kind == sdk.SecretAWS {
		return request.Value + "\n" + request.SessionToken
	}
	return cmp.Or(request.Value, request.Audience)
}

var isDecoy = store.Where("kind = ?", sdk.SecretDecoy)

func (s *Service) showSecret(row *Secret, err error) (*sdk.Secret, error) {
	shown, err := store.Show(row, err)
	if err == nil && row.Kind == sdk.SecretIdentity {
		shown.Issuer = s.IdentityIssuer(row.TenantID)
	}
	return shown, err
}

func findSecret(tx *store.Tx, name string) (row *Secret, err error) {
	if plainName.MatchString(name) {
		row, err = store.Maybe[Secret](tx, named(name), notRevoked)
	}
	if row == nil {
		return nil, cmp.Or(err, error(problem.NotFound("secret")))
	}
	return row, nil
}

// RevokeSecret destroys a secret's value.
func (s *Service) RevokeSecret(ctx context.Context, caller *Caller, name string) error {
	change := Change{Type: "secret.revoke", Secret: name, Narrows: new(true)}
	_, err := Administer(ctx, s, caller, sdk.ActionSecretsWrite, change, func(tx *store.Tx) (*Secret, error) {
		row, err := findSecret(tx, name)
		if err := cmp.Or(caller.Binding.RequireSecret(name), err); err != nil {
			return nil, err
		}
		row.SealedValue, row.RevokedAt = nil, new(store.Now())
		return nil, cmp.Or(store.Write(tx, row, "sealed_value", "revoked_at"), s.RulesChanged(tx, Affected{}))
	})
	return err
}

// GetSecret returns a secret's settings.
func (s *Service) GetSecret(ctx context.Context, caller *Caller, name string) (*sdk.Secret, error) {
	return Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*sdk.Secret, error) { return s.showSecret(findSecret(tx, name)) })
}

// ListSecrets returns a page of the secrets' settings.
func (s *Service) ListSecrets(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Secret], error) {
	return Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*sdk.Page[sdk.Secret], error) {
		return store.PageOf(tx, paging, func(row *Secret) (string, *sdk.Secret, error) {
			shown, err := s.showSecret(row, nil)
			return row.ID, shown, err
		}, notRevoked)
	})
}

// SecretsFor returns the named secrets, revoked ones too, and all decoys. Those of an assurance run have no real value.
func SecretsFor(tx *store.Tx, names []string, runID string) ([]Secret, error) {
	secrets, err := store.List[Secret](tx, store.Where("name IN ? OR (kind = ? AND revoked_at IS NULL)", append(names, ""), sdk.SecretDecoy))
	if runID != "" {
		secrets = standIns(secrets, names, runID)
	}
	return secrets, err
}

// OpenSecret returns a secret's value, or an identity's audience.
func (s *Service) OpenSecret(tx *store.Tx, secret *Secret) (string, error) {
	if secret.runID != "" {
		return s.StandInValue(tx, secret.runID, secret.Name)
	}
	key, errKey := s.Key(tx)
	value, err := key.Open(secret.label(), secret.SealedValue)
	if len(value) == 0 {
		return "", cmp.Or(errKey, err, fmt.Errorf("the secret %s was revoked", secret.Name))
	}
	return string(value), nil
}
