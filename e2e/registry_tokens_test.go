package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// tokenRegistry is Docker's own registry at registry.test, with a token service at tokens.test, as Docker Hub has.
// The service lets anyone pull public/app, and robot:hush anything.
type tokenRegistry struct {
	t       *testing.T
	address string
	signer  jose.Signer
}

func newTokenRegistry(t *testing.T) tokenRegistry {
	dir, key := t.TempDir(), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	self := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}
	certificate := must(x509.CreateCertificate(rand.Reader, self, self, key.Public(), key))(t)
	options := new(jose.SignerOptions).WithHeader("x5c", []string{base64.StdEncoding.EncodeToString(certificate)})
	r := tokenRegistry{t, testbed.FreeAddress(), must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, options))(t)}

	require.NoError(t, os.WriteFile(filepath.Join(dir, "signer.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yml"), fmt.Appendf(nil, `{version: 0.1, storage: {inmemory: {}}, http: {addr: %q},
auth: {token: {realm: "https://tokens.test/token", service: depot, issuer: tokens, rootcertbundle: signer.pem}}}`, r.address), 0o600))
	server := exec.CommandContext(t.Context(), tool(t, "docker-registry"), "serve", "config.yml")
	server.Dir = dir
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	eventually(t, "the registry answers", func() bool {
		reply, err := http.Get("http://" + r.address)
		return err == nil && reply.Body.Close() == nil
	})

	mux := internet.serve()
	mux.Handle("registry.test/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.address}))
	mux.HandleFunc("tokens.test/token", func(w http.ResponseWriter, request *http.Request) {
		repository := strings.TrimSuffix(strings.TrimPrefix(request.FormValue("scope"), "repository:"), ":pull")
		if user, password, _ := request.BasicAuth(); user+":"+password != "robot:hush" {
			repository = "public/app"
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"token": r.token(repository, "pull")})
	})
	return r
}

func (r tokenRegistry) token(repository string, actions ...string) string {
	return must(jwt.Signed(r.signer).Claims(map[string]any{
		"iss": "tokens", "aud": "depot", "exp": time.Now().Add(time.Minute).Unix(),
		"access": []any{map[string]any{"type": "repository", "name": repository, "actions": actions}},
	}).Serialize())(r.t)
}

func TestARegistryThatWantsBearerTokens(t *testing.T) {
	c, r := staff(t, shared), newTokenRegistry(t)
	for _, repository := range []string{"public/app", "private/app"} {
		require.NoError(t, remote.Write(must(name.ParseReference(r.address+"/"+repository))(t),
			imageOf(t, unprivileged, busybox(t, "sh cat"), layerOf("name", repository, "unique", rand.Text())),
			remote.WithAuth(&authn.Bearer{Token: r.token(repository, "pull", "push")})))
	}
	refusal := func(login string) error {
		return failure(c.backend.CreateSession(t.Context(), sdk.SessionRequest{Image: "registry.test/private/app", RegistrySecret: login}))
	}
	assert.Equal(t, "public/app", newBoxOn(t, c.backend, sdk.SessionRequest{Image: "registry.test/public/app"}).sh("cat /name"))
	assert.ErrorContains(t, refusal(""), "other credentials")
	c.secret("wrong", "robot:loud", onHosts("registry.test", "tokens.test"))
	assert.ErrorContains(t, refusal("wrong"), "other credentials")

	password := base64.StdEncoding.EncodeToString([]byte("robot:hush"))
	c.secret("narrow", "robot:hush", onHosts("registry.test"))
	assert.ErrorContains(t, refusal("narrow"), `"tokens.test"`)
	assert.NotContains(t, strings.Join(internet.saw("Authorization"), "\n"), password)

	c.secret("login", "robot:hush", onHosts("registry.test", "tokens.test"))
	assert.Equal(t, "private/app", newBoxOn(t, c.backend, sdk.SessionRequest{Image: "registry.test/private/app", RegistrySecret: "login"}).sh("cat /name"))
	assert.Contains(t, strings.Join(internet.saw("Authorization"), "\n"), password)
}
