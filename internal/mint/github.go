package mint

import (
	"bytes"
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// GitHubLevels are those of a permission, weakest first.
var GitHubLevels = []string{"read", "write", "admin"}

// ParseAppKey reads an RSA key in PEM. Its errors quote none of it.
func ParseAppKey(encoded string) (*rsa.PrivateKey, error) {
	block, _ := pem.Decode([]byte(strings.TrimPrefix(encoded, "\ufeff")))
	var parsed any
	var err error
	switch {
	case block == nil:
		return nil, errors.New("must be the App's private key in PEM, from -----BEGIN to the end, with its line breaks")
	case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
		return nil, errors.New("is encrypted; take its passphrase off with openssl pkey")
	case block.Type == "RSA PRIVATE KEY":
		parsed, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "PRIVATE KEY":
		parsed, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	default:
		return nil, fmt.Errorf("is PEM of the type %.30q, and must be an RSA private key in PKCS #1 or PKCS #8", block.Type)
	}
	if err != nil {
		return nil, errors.New("is PEM, but the key in it is damaged")
	} else if key, ok := parsed.(*rsa.PrivateKey); ok && key.N.BitLen() >= 2048 {
		return key, nil
	}
	return nil, errors.New("must be an RSA key of at least 2048 bits, as GitHub issues")
}

func appJWT(appID, encodedKey string) (string, error) {
	key, err := ParseAppKey(encodedKey)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	// GitHub refuses one from its own future, so this leaves room for a clock that is ahead.
	issued := time.Now().Add(-time.Minute)
	return jwt.Signed(signer).Claims(jwt.Claims{Issuer: appID, IssuedAt: jwt.NewNumericDate(issued), Expiry: jwt.NewNumericDate(issued.Add(5 * time.Minute))}).Serialize()
}

// installationToken is GitHub's reply, or its refusal.
type installationToken struct {
	Token, Message string
	ExpiresAt      time.Time `json:"expires_at"`
	Permissions    map[string]string
	Selection      string `json:"repository_selection"`
	Repositories   []struct{ Name string }
}

// exceeds reports whether the token can do more than was asked. Every token can read metadata.
func (t installationToken) exceeds(app sdk.GitHubAppSettings) bool {
	for name, level := range t.Permissions {
		rank := slices.Index(GitHubLevels, level)
		if (rank < 0 || rank > slices.Index(GitHubLevels, app.Permissions[name])) && (name != "metadata" || level != "read") {
			return true
		}
	}
	for _, repository := range t.Repositories {
		if !slices.ContainsFunc(app.Repositories, func(name string) bool { return strings.EqualFold(name, repository.Name) }) {
			return true
		}
	}
	return t.Selection == "all"
}

// GitHubApp mints an installation token for the settings' repositories and permissions alone.
func GitHubApp(ctx context.Context, transport http.RoundTripper, app sdk.GitHubAppSettings, encodedKey string) (Token, *Failure) {
	assertion, err := appJWT(app.AppID, encodedKey)
	if err != nil {
		return Token{}, failed("the App's key cannot sign")
	}
	body, _ := json.Marshal(map[string]any{"repositories": app.Repositories, "permissions": app.Permissions}) // it is plain data
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("%s/app/installations/%d/access_tokens", app.APIURL, app.InstallationID), bytes.NewReader(body))
	if err != nil {
		return Token{}, unanswered(err)
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + assertion}, "Accept": {"application/vnd.github+json"}, "Content-Type": {"application/json"}, "User-Agent": {"bulkhead"},
	}
	reply, err := newClient(transport).Do(request)
	if err != nil {
		return Token{}, unanswered(err)
	}
	defer reply.Body.Close()
	var given installationToken
	switch err := json.NewDecoder(reply.Body).Decode(&given); {
	case reply.StatusCode/100 != 2:
		return Token{}, refused(reply.StatusCode, given.Message, assertion)
	case err != nil:
		return Token{}, failed("the token server's reply is not an installation token")
	case given.exceeds(app):
		return Token{}, failed("the token server gave a token that goes beyond the secret's repositories or permissions")
	}
	return usable(Token{given.Token, given.ExpiresAt})
}
