package idp

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
)

var algorithms = []string{
	oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
}

// Token is what a verified token says.
type Token struct {
	Claims    Claims
	ExpiresAt time.Time
	nonce     string
}

// UnverifiedIssuer reads a JWT's iss. It only picks among the configured issuers.
func UnverifiedIssuer(token string) (issuer string, ok bool) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return "", false
	}
	var claims struct {
		Issuer string `json:"iss"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	ok = err == nil && json.Unmarshal(payload, &claims) == nil
	return claims.Issuer, ok
}

// AudienceError is a token that is good, but meant for someone else.
type AudienceError struct {
	Want string
	Got  []string
}

func (e AudienceError) Error() string {
	if len(e.Got) == 0 {
		return fmt.Sprintf("the token has no audience; have the issuer put %q in aud", e.Want)
	}
	return fmt.Sprintf("the token's audience is %.200q; have the issuer add %q to aud", e.Got[:min(len(e.Got), 5)], e.Want)
}

// Verify checks a token's signature, issuer, times and audience. Its errors are
// for the caller to read, and name the audience only to one who holds a real token.
func (p *Provider) Verify(ctx context.Context, token, audience string) (*Token, error) {
	if _, err := p.current(ctx); err != nil {
		return nil, err
	}
	// The audience and expiry are checked below, to tell the causes apart.
	verifier := oidc.NewVerifier(p.URL, p, &oidc.Config{SkipClientIDCheck: true, SkipExpiryCheck: true, SupportedSigningAlgs: algorithms})
	verified, err := verifier.Verify(ctx, token)
	if err != nil {
		return nil, errors.New("the token is malformed, or its signature is not that of a key that its issuer publishes")
	}
	result := &Token{ExpiresAt: verified.Expiry, nonce: verified.Nonce}
	if err := verified.Claims(&result.Claims); err != nil {
		return nil, errors.New("the token's claims are malformed")
	}
	const clockSkew = time.Minute
	notBefore, _ := result.Claims["nbf"].(float64)
	switch {
	case verified.Issuer != p.URL: // go-oidc makes an exception for Google
		return nil, errors.New("unknown issuer")
	case !time.Now().Before(verified.Expiry):
		return nil, fmt.Errorf("the token expired at %s", verified.Expiry.UTC().Format(time.RFC3339))
	case float64(time.Now().Add(clockSkew).Unix()) < notBefore:
		return nil, errors.New("the token is not valid yet; check the clocks")
	case !slices.Contains(verified.Audience, audience):
		return nil, AudienceError{audience, verified.Audience}
	}
	return result, nil
}

// Client is Bulkhead's registration with an issuer.
type Client struct {
	ID, Secret, RedirectURI string
	Scopes                  []string
}

// Flow is the secrets of one sign-in, from its start to its callback.
type Flow struct{ State, Nonce, Verifier string }

// NewFlow returns fresh secrets.
func NewFlow() Flow { return Flow{rand.Text(), rand.Text(), oauth2.GenerateVerifier()} }

func (p *Provider) oauth(ctx context.Context, client Client) (*oauth2.Config, error) {
	known, err := p.current(ctx)
	if err != nil {
		return nil, err
	}
	// The browser is sent there, so it must be a web page.
	if !strings.HasPrefix(known.AuthURL, "https://") && !strings.HasPrefix(known.AuthURL, "http://") {
		return nil, errors.New("the issuer has no authorization endpoint")
	}
	config := &oauth2.Config{
		ClientID: client.ID, ClientSecret: client.Secret, RedirectURL: client.RedirectURI,
		Scopes:   append([]string{oidc.ScopeOpenID}, client.Scopes...),
		Endpoint: oauth2.Endpoint{AuthURL: known.AuthURL, TokenURL: known.TokenURL},
	}
	if client.Secret == "" {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return config, nil
}

// SignInURL is where to send the browser.
func (p *Provider) SignInURL(ctx context.Context, client Client, flow Flow) (string, error) {
	config, err := p.oauth(ctx, client)
	if err != nil {
		return "", err
	}
	return config.AuthCodeURL(flow.State, oidc.Nonce(flow.Nonce), oauth2.S256ChallengeOption(flow.Verifier)), nil
}

// Exchange trades the callback's code for a verified ID token.
func (p *Provider) Exchange(ctx context.Context, client Client, flow Flow, code string) (*Token, error) {
	config, err := p.oauth(ctx, client)
	if err != nil {
		return nil, err
	}
	granted, err := config.Exchange(oidc.ClientContext(ctx, p.client()), code, oauth2.VerifierOption(flow.Verifier))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, fmt.Errorf("the issuer refused the code: %.100s %.300s", refused.ErrorCode, refused.ErrorDescription)
	} else if err != nil {
		return nil, fmt.Errorf("the issuer's token endpoint failed: %w", addrguard.WithoutAddresses(err))
	}
	raw, _ := granted.Extra("id_token").(string)
	token, err := p.Verify(ctx, raw, client.ID)
	if err != nil {
		return nil, err
	}
	if token.nonce != flow.Nonce {
		return nil, errors.New("the ID token belongs to another sign-in")
	}
	p.addUserInfo(ctx, token.Claims, granted.AccessToken)
	return token, nil
}

// addUserInfo fills in the claims that some issuers keep out of the ID token. If
// they cannot be had, the person signs in without them, and so with no more rights.
func (p *Provider) addUserInfo(ctx context.Context, claims Claims, accessToken string) {
	var more Claims
	url := p.known.Load().UserInfoURL
	if url == "" || p.get(ctx, url, accessToken, &more) != nil || more.Subject() != claims.Subject() {
		return
	}
	// An address and the word on whether it is verified must come from one source.
	if claims["email"] == nil {
		delete(claims, "email_verified")
	} else if claims.text("email") != more.text("email") {
		delete(more, "email_verified")
	}
	for name, value := range more {
		if _, known := claims[name]; !known {
			claims[name] = value
		}
	}
}
