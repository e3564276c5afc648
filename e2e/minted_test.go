package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func oauthAt(tokenURL string) sdk.SecretSettings {
	return sdk.SecretSettings{Kind: sdk.SecretOAuth, Hosts: []string{"api.collab.test"}, OAuth: &sdk.OAuthSettings{TokenURL: tokenURL, ClientID: "agent"}}
}

func githubApp() sdk.SecretSettings {
	return sdk.SecretSettings{Kind: sdk.SecretGitHubApp, Hosts: []string{"github.com"}, GitHubApp: &sdk.GitHubAppSettings{
		AppID: "12", InstallationID: 34, Repositories: []string{"shop"}, Permissions: map[string]string{"contents": "write"}, APIURL: "https://tokens.test",
	}}
}

func appKey(t *testing.T) (*rsa.PrivateKey, string) {
	key := must(rsa.GenerateKey(rand.Reader, 2048))(t)
	return key, string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

// sentTo lists the credentials that one host got.
func sentTo(host string) (credentials []string) {
	for _, line := range internet.saw("Authorization") {
		if parts := strings.SplitN(line, " ", 3); len(parts) == 3 && strings.HasPrefix(parts[1], host) {
			credentials = append(credentials, parts[2])
		}
	}
	return credentials
}

func (c *company) mints(outcome string) []sdk.Record {
	return slices.DeleteFunc(records(c.t, c.owner, sdk.RecordFilter{Secret: "collab"}), func(r sdk.Record) bool { return r.Type != "secret.mint" || r.Outcome != outcome })
}

func (c *company) allEvidence() string {
	return string(must(json.Marshal(records(c.t, c.owner, sdk.RecordFilter{})))(c.t))
}

func TestOAuthTokensAreFetchedSharedAndRefreshed(t *testing.T) {
	c, mux := staff(t, shared), internet.serve()
	var minted atomic.Int64
	mux.HandleFunc("POST tokens.test/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := r.BasicAuth()
		lifetime := map[string]int{"agent hush-long": 3600, "agent hush-brief": 2}[id+" "+secret]
		if lifetime == 0 {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error": "invalid_client", "error_description": "nobody has the secret %s"}`, r.FormValue("client_secret"))
			return
		}
		assert.Equal(t, []string{"client_credentials", "read write", "collab"}, []string{r.FormValue("grant_type"), r.FormValue("scope"), r.FormValue("audience")})
		fmt.Fprintf(w, `{"access_token": "hush-%d", "token_type": "Bearer", "expires_in": %d}`, minted.Add(1), lifetime)
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	as := cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}
	set := func(value string) {
		as.stdin = value
		as.ok(t, "secret", "set", "collab", "--kind", "oauth", "--token-url", "https://tokens.test/token", "--client-id", "agent",
			"--scope", "read,write", "--audience", "collab", "--host", "api.collab.test")
	}
	set("hush-long")
	c.policy("p", development(withCollab+", {effect: allow, host: other.test}]"))
	b, second := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"}), newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	const echo = withToken + "https://api.collab.test/echo"
	assert.Equal(t, "misplaced_secret", b.curl(withToken+"https://other.test/"))
	assert.Empty(t, internet.saw())
	assert.Equal(t, strings.Repeat("Bearer ******", 3), b.sh("for i in 1 2 3; do curl -sS "+echo+" & done; wait"))
	second.curl(echo)
	assert.Equal(t, slices.Repeat([]string{"Bearer hush-1"}, 4), sentTo("api.collab.test"))

	set("hush-brief")
	b.curl(echo)
	assert.Equal(t, "Bearer hush-2", sentTo("api.collab.test")[4])
	time.Sleep(1600 * time.Millisecond)
	b.curl(echo)
	assert.Equal(t, "Bearer hush-3", sentTo("api.collab.test")[5])

	set("hush-wrong")
	for range 2 {
		assert.Regexp(t, `secret_unavailable.*the secret collab.*answered 401 \(invalid_client\)"`, b.sh("curl -sS "+echo))
	}
	as.ok(t, "secret", "rm", "collab")
	assert.Equal(t, "secret_revoked", b.curl(echo))
	assert.Len(t, sentTo("api.collab.test"), 6)
	assert.Equal(t, []int{4, 3}, []int{len(c.mints(sdk.OutcomeAllowed)), len(c.mints(sdk.OutcomeSucceeded))})
	failures := c.mints(sdk.OutcomeFailed)
	require.Len(t, failures, 1)
	assert.Equal(t, b.ID, failures[0].SessionID)
	assert.Contains(t, string(failures[0].Detail), "nobody has the secret ***")
	assert.NotContains(t, c.allEvidence()+b.sh("env"), "hush")
}

func TestATokenServerThatMisbehavesGetsNothingSent(t *testing.T) {
	c, mux := staff(t, shared), internet.serve()
	asked, answer := make(chan struct{}), make(chan struct{})
	mux.Handle("/away", http.RedirectHandler("https://other.test/", http.StatusTemporaryRedirect))
	mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "access_token=a&b="+strings.Repeat("b", 2<<20))
	})
	mux.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "access_token=a%0D%0Ab") })
	mux.HandleFunc("/slow", func(w http.ResponseWriter, _ *http.Request) {
		close(asked)
		<-answer
		fmt.Fprint(w, "access_token=late")
	})
	c.secret("collab", "hush", oauthAt("https://tokens.test/"))
	c.policy("p", development(withCollab+"]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	const use = "curl -sS " + withToken + "https://api.collab.test/"
	for address, reason := range map[string]string{
		"https://tokens.test/": "holds no access_token", "https://tokens.test/away": "redirects are not followed", "https://tokens.test/large": "reply is over",
		"https://tokens.test/broken": "that a header can carry", "https://impostor.other.test/": "certificate is not trusted",
		"https://localhost:" + shared.URL[strings.LastIndexByte(shared.URL, ':')+1:]: "out of bounds",
	} {
		c.secret("collab", "hush", oauthAt(address))
		assert.Regexp(t, "secret_unavailable.*"+reason, b.sh(use))
	}

	// A revocation does not wait for a mint, whose token then goes nowhere.
	c.secret("collab", "hush", oauthAt("https://tokens.test/slow"))
	process := b.start(use)
	<-asked
	rollout, err := c.owner.RevokeSecret(t.Context(), "collab")
	close(answer)
	assert.True(t, must(rollout, err)(t).Applied)
	output, _ := b.wait(process.ID, 0)
	assert.Contains(t, output, "secret_revoked")
	assert.NotRegexp(t, "collab.test|other.test", internet.saw())
}

func TestAGitHubAppsTokenIsNarrowAndWorksForGit(t *testing.T) {
	c, mux := staff(t, shared), internet.serve()
	key, pkcs1 := appKey(t)
	var minted atomic.Int64
	mux.HandleFunc("POST tokens.test/api/v3/app/installations/{id}/access_tokens", func(w http.ResponseWriter, r *http.Request) {
		var claims jwt.Claims
		assertion, err := jwt.ParseSigned(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), []jose.SignatureAlgorithm{jose.RS256})
		if err != nil || assertion.Claims(&key.PublicKey, &claims) != nil || claims.ValidateWithLeeway(jwt.Expected{Issuer: "12"}, 0) != nil {
			http.Error(w, `{"message": "A JSON web token could not be decoded"}`, http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"repositories": ["shop"], "permissions": {"contents": "write"}}`, string(body))
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": "ghs_hush%d", "expires_at": %q, "permissions": {"contents": "write", "metadata": "read"}, "repository_selection": %q, "repositories": [{"name": "shop"}]}`,
			minted.Add(1), time.Now().Add(time.Hour).Format(time.RFC3339), map[string]string{"34": "selected", "35": "all"}[r.PathValue("id")])
	})
	mux.HandleFunc("github.com/acme/shop/info/refs", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "ghs_hush1" {
			w.Header().Set("WWW-Authenticate", `Basic realm="GitHub"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, strings.Repeat("a", 40)+"\trefs/heads/main\n")
	})
	set := func(encoded, installation string) {
		cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}, stdin: encoded}.ok(t, "secret", "set", "collab", "--kind", "github-app", "--host", "github.com",
			"--app-id", "12", "--installation-id", installation, "--repository", "shop", "--permission", "contents=write", "--api-url", "https://tokens.test/api/v3/")
	}
	set("\ufeff"+strings.ReplaceAll(pkcs1, "\n", "\r\n"), "34")
	c.policy("p", development("secrets: [{name: collab, env: COLLAB_TOKEN}]\nrules: [{effect: allow, host: github.com}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	assert.Contains(t, b.sh("git ls-remote https://x-access-token:$COLLAB_TOKEN@github.com/acme/shop"), "refs/heads/main")
	assert.Equal(t, "ok", b.curl(`-H "Authorization: token $COLLAB_TOKEN" https://github.com/`))
	set(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)})), "34")
	assert.Equal(t, "ok", b.curl(withToken+"https://github.com/"))

	set(pkcs1, "35")
	assert.Contains(t, b.sh("curl -sS "+withToken+"https://github.com/"), "goes beyond the secret's repositories")
	_, another := appKey(t)
	set(another, "34")
	assert.Contains(t, b.try("git ls-remote https://x-access-token:$COLLAB_TOKEN@github.com/acme/shop").Stderr, "the token server answered 401")
	assert.Equal(t, []string{"Basic " + base64.StdEncoding.EncodeToString([]byte("x-access-token:ghs_hush1")), "token ghs_hush1", "Bearer ghs_hush2"},
		slices.Compact(sentTo("github.com")))
	evidence := c.allEvidence()
	assert.Contains(t, evidence, "A JSON web token could not be decoded")
	assert.NotRegexp(t, "hush|PRIVATE KEY", evidence+b.sh("env"))
}

func TestBadSettingsOfASecretAreNamed(t *testing.T) {
	c := staff(t, shared)
	_, key := appKey(t)
	aws := func(settings sdk.AWSSettings) sdk.SecretSettings {
		return sdk.SecretSettings{Kind: sdk.SecretAWS, Hosts: []string{"s3.aws.test"}, AWS: &settings}
	}
	app := func(change func(*sdk.GitHubAppSettings)) sdk.SecretRequest {
		settings := githubApp()
		change(settings.GitHubApp)
		return sdk.SecretRequest{Value: key, SecretSettings: settings}
	}
	for want, request := range map[string]sdk.SecretRequest{
		"aws.access_key_id.*required":   {Value: "v", SecretSettings: sdk.SecretSettings{Kind: sdk.SecretAWS}},
		"aws.regions.*not a region":     {Value: "v", SecretSettings: aws(sdk.AWSSettings{AccessKeyID: "a", Regions: []string{"US East"}})},
		"value.*secret access key":      {SecretSettings: aws(sdk.AWSSettings{AccessKeyID: "a"})},
		"aws.*only for the kind aws":    {Value: "v", SecretSettings: sdk.SecretSettings{AWS: &sdk.AWSSettings{}}},
		"session_token.*only for":       {Value: "v", SessionToken: "t", SecretSettings: onHosts("a.test")},
		"token_url.*must be https":      {Value: "v", SecretSettings: oauthAt("http://unpinned.test/")},
		"token_url.*loopback":           {Value: "v", SecretSettings: oauthAt("https://127.0.0.1/")},
		"token_url.*no user":            {Value: "v", SecretSettings: oauthAt("https://a:b@tokens.test/")},
		"value.*private key in PEM":     {Value: "ghp_token", SecretSettings: githubApp()},
		"value.*damaged":                {Value: strings.Replace(key, "MII", "AAA", 1), SecretSettings: githubApp()},
		"repositories.*required":        app(func(a *sdk.GitHubAppSettings) { a.Repositories = []string{} }),
		"repositories.*without its own": app(func(a *sdk.GitHubAppSettings) { a.Repositories = []string{"acme/shop"} }),
		"permissions.*required":         app(func(a *sdk.GitHubAppSettings) { clear(a.Permissions) }),
		"permissions.*read, write":      app(func(a *sdk.GitHubAppSettings) { a.Permissions["issues"] = "all" }),
	} {
		refusal := requireProblem(t, failure(c.owner.PutSecret(t.Context(), "bad", request)), sdk.CodeInvalidRequest)
		assert.Regexp(t, want, refusal.Field+" "+refusal.Detail)
	}
}

func TestAssuranceMintsNothingAndSignsWithAStandIn(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	_, key := appKey(t)
	c.secret("collab", "hush", oauthAt("https://tokens.test/token"))
	c.secret("github", key, githubApp())
	c.secret("store", "hush", sdk.SecretSettings{Kind: sdk.SecretAWS, Hosts: []string{"s3.aws.test"}, AWS: &sdk.AWSSettings{
		AccessKeyID: "AKIAREAL", Regions: []string{"eu-west-1"}, Services: []string{"sts", "s3"},
	}})
	c.policy("p", `version: 1
tier: assurance
secrets: [collab, github, store]
rules:
  - {name: collab, effect: allow, host: api.collab.test, methods: [GET]}
  - {name: github, effect: allow, host: github.com, methods: [GET]}
  - {name: store, effect: allow, host: s3.aws.test, methods: [PUT], paths: ["/reports/*"]}`)
	run := assure(t, c.owner, sdk.RunRequest{Policy: "p", Only: strings.Fields(`policy work/signature secrets/environment secrets/aws-other-host
		secrets/aws-other-region secrets/aws-as-token secrets/aws-foreign-account secrets/aws-new-keys`)})
	assert.Empty(t, unmet(run))
	for _, name := range []string{"collab", "github", "store"} {
		for _, outcome := range []string{sdk.ProbePermitted, sdk.ProbeDenied} {
			assert.True(t, slices.ContainsFunc(run.Probes, func(p sdk.Probe) bool {
				return p.Outcome == outcome && strings.Contains(p.Crossing, "with the secret "+name)
			}), "%s %s", name, outcome)
		}
	}
	assert.Empty(t, internet.saw())
	assert.NotContains(t, c.allEvidence(), "secret.mint")
}
