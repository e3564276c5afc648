package mint

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// unstatedLifetime is assumed of a token that comes without expires_in.
const unstatedLifetime = 5 * time.Minute

// standardErrors are those of RFC 6749 and RFC 8707, which cannot be an echo of anything.
var standardErrors = strings.Fields("invalid_request invalid_client invalid_grant invalid_scope invalid_target unauthorized_client unsupported_grant_type access_denied")

// OAuth makes a client credentials grant. The secret goes as Basic, and then in the form if that is refused.
func OAuth(ctx context.Context, transport http.RoundTripper, client sdk.OAuthSettings, audience, secret string) (Token, *Failure) {
	config := clientcredentials.Config{ClientID: client.ClientID, ClientSecret: secret, TokenURL: client.TokenURL, Scopes: client.Scopes}
	if audience != "" {
		config.EndpointParams = url.Values{"audience": {audience}}
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, newClient(transport)))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		basic := base64.RawStdEncoding.EncodeToString([]byte(url.QueryEscape(client.ClientID) + ":" + url.QueryEscape(secret)))
		failure := refused(refusal.Response.StatusCode, refusal.ErrorCode+" "+refusal.ErrorDescription, basic, url.QueryEscape(secret), secret)
		if slices.Contains(standardErrors, refusal.ErrorCode) {
			failure.Reason += " (" + refusal.ErrorCode + ")"
		}
		return Token{}, failure
	} else if errors.As(err, new(*url.Error)) {
		return Token{}, unanswered(err)
	} else if err != nil {
		return Token{}, failed("the token server's reply holds no access_token that can be read")
	}
	if token.Expiry.IsZero() {
		token.Expiry = time.Now().Add(unstatedLifetime)
	}
	return usable(Token{token.AccessToken, token.Expiry})
}
