package tenants

import (
	"cmp"
	"crypto/tls"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants/idp"
)

// PlatformIssuer is an issuer that the operator trusts. Its rules make operators,
// and its people can be invited into any tenant.
type PlatformIssuer struct {
	Name               string `yaml:"name"`
	sdk.IssuerSettings `yaml:",inline"`
	// Location is where the built-in issuer is served, whose URL is only a name.
	Location string `yaml:"-"`
}

// platformScope stands where a tenant's ID would, in the names of the operator's issuers.
const platformScope = "platform"

// trusted is an issuer of the platform or of one tenant, ready to verify.
type trusted struct {
	sdk.IssuerSettings
	id, name string
	// tenantID is empty for the platform's.
	tenantID string
	provider *idp.Provider
}

// path is unique to the issuer. Each has its own callback, so that one cannot
// be handed a code that was meant for another.
func (t *trusted) path() string { return cmp.Or(t.tenantID, platformScope) + "/" + t.name }

// hasPeople is false for an issuer that is set up for machines alone, such as a
// CI system's. None of its tokens can then pass for a person's.
func (t *trusted) hasPeople() bool {
	return t.ClientID != "" || t.CustomerClaim != "" || slices.ContainsFunc(t.Rules, func(rule sdk.ClaimRule) bool { return rule.Role != "" })
}

func (s *Service) redirectURI(t *trusted) string {
	return s.URL + (&url.URL{Path: "/auth/callback/" + t.path()}).EscapedPath()
}

// issuerSet keeps the providers, whose fetched keys outlast a request.
type issuerSet struct {
	platform []*trusted
	config   Config
	guarded  *addrguard.Transports

	mu        sync.Mutex
	providers map[providerKey]*idp.Provider
}

type providerKey struct{ tenantID, issuerID string }

func (set *issuerSet) init(config Config) {
	set.config, set.providers = config, map[providerKey]*idp.Provider{}
	set.guarded = &addrguard.Transports{Guard: config.Guard}
	// The operator's own issuers may well be on a private network.
	direct := http.DefaultTransport.(*http.Transport).Clone()
	direct.TLSClientConfig = &tls.Config{RootCAs: config.Guard.Roots}
	for _, issuer := range config.PlatformIssuers {
		set.platform = append(set.platform, &trusted{
			// The ID changes with the URL, so no sign-in carries over to another issuer.
			IssuerSettings: issuer.IssuerSettings, id: platformScope + " " + issuer.Name + " " + issuer.URL, name: issuer.Name,
			provider: &idp.Provider{URL: issuer.URL, Location: issuer.Location, Transport: direct, KeyLifetime: config.KeyLifetime},
		})
	}
}

func (set *issuerSet) newProvider(tenantID, url string) *idp.Provider {
	return &idp.Provider{URL: url, Transport: set.guarded.For(tenantID), KeyLifetime: set.config.KeyLifetime}
}

// ofTenant relies on an issuer getting a new ID when its URL changes.
func (set *issuerSet) ofTenant(row *issuer) *trusted {
	set.mu.Lock()
	defer set.mu.Unlock()
	key := providerKey{row.TenantID, row.ID}
	if set.providers[key] == nil {
		set.providers[key] = set.newProvider(row.TenantID, row.URL)
	}
	return &trusted{IssuerSettings: row.Settings, id: row.ID, name: row.Name, tenantID: row.TenantID, provider: set.providers[key]}
}

func (set *issuerSet) forget(tenantID string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	maps.DeleteFunc(set.providers, func(key providerKey, _ *idp.Provider) bool { return key.tenantID == tenantID })
}
