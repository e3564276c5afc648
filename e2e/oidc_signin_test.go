package e2e

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const hostileName = `"><img src=x onerror=alert(1)><script>alert(2)</script>`

var adaLovelace = claimSet{"sub": "ada", "name": "Ada Lovelace", "groups": []string{"eng"}}

func TestOIDCCodeFlow(t *testing.T) {
	idp := startProvider(t)
	dev := ownDeployment(t, pinIssuers(idp.url), "")
	acme, rival := newOwnedTenant(t, dev), newOwnedTenant(t, dev)
	issuer, rivalIssuer := idp.connect(t, acme, everyoneDevelops), idp.connect(t, rival, everyoneDevelops)
	login := loginURL(dev, acme.Name, "sso", "")
	// pendingCallback signs in at the provider, and stops short of coming back.
	pendingCallback := func(t *testing.T, browser visitor, login string) *url.URL {
		t.Helper()
		return browser.until(issuer.RedirectURI).signIn(login, adaLovelace).redirect(t)
	}

	t.Run("each request has its own PKCE challenge, state and nonce", func(t *testing.T) {
		browser := newVisitor(t).until(idp.url)
		first, second := browser.open(login).redirect(t).Query(), browser.open(login).redirect(t).Query()
		assert.Equal(t, "S256", first.Get("code_challenge_method"))
		assert.Equal(t, issuer.RedirectURI, first.Get("redirect_uri"))
		assert.False(t, first.Has("client_secret"))
		for _, name := range []string{"code_challenge", "state", "nonce"} {
			assert.NotEqual(t, first.Get(name), second.Get(name), name)
		}
	})

	t.Run("signing in and out", func(t *testing.T) {
		browser := newVisitor(t)
		callback := pendingCallback(t, browser, login).String()
		back := browser.until("").open(callback)
		assert.Equal(t, dev.URL+"/auth/me", back.redirect(t).String())
		require.NotEmpty(t, back.header.Values("Set-Cookie"))
		for _, line := range back.header.Values("Set-Cookie") {
			assert.Contains(t, line, "HttpOnly")
		}
		require.True(t, browser.signedInAs(dev, "Ada Lovelace"))
		assert.Equal(t, http.StatusUnauthorized, browser.open(dev.URL+"/v1/me").status, "the API takes no cookies")
		assert.Equal(t, http.StatusBadRequest, browser.open(callback).status, "a callback works once")

		me := back.redirect(t)
		copied := newVisitor(t)
		copied.http.Jar.SetCookies(me, browser.http.Jar.Cookies(me))
		require.True(t, copied.signedInAs(dev, "Ada Lovelace"))
		assert.Equal(t, http.StatusForbidden, browser.post(idp.url, dev.URL+"/auth/logout", nil).status)
		browser.until("").post(dev.URL, dev.URL+"/auth/logout", nil)
		assert.False(t, browser.signedInAs(dev, "Ada Lovelace"))
		assert.False(t, copied.signedInAs(dev, "Ada Lovelace"), "signing out must do more than drop the cookie")
	})

	t.Run("next is followed only to a local path", func(t *testing.T) {
		elsewhere := strings.TrimPrefix(idp.url, "http://")
		for next, want := range map[string]string{
			"/auth/me?from=here":  "/auth/me?from=here",
			idp.url:               "/auth/me",
			"//" + elsewhere:      "/auth/me",
			`/\` + elsewhere:      "/auth/me",
			"/\t/" + elsewhere:    "/auth/me",
			`/a/../\` + elsewhere: "/auth/me",
		} {
			browser := newVisitor(t)
			back := browser.until("").open(pendingCallback(t, browser, loginURL(dev, acme.Name, "sso", next)).String())
			assert.Equal(t, want, back.header.Get("Location"), "next=%q", next)
		}
	})

	for name, spoil := range map[string]func(*url.URL, *visitor){
		"a wrong state":   func(u *url.URL, _ *visitor) { u.RawQuery = strings.Replace(u.RawQuery, "state=", "state=x", 1) },
		"no state":        func(u *url.URL, _ *visitor) { u.RawQuery = strings.Replace(u.RawQuery, "state=", "other=", 1) },
		"no state cookie": func(_ *url.URL, v *visitor) { *v = newVisitor(v.t) },
		"another issuer's path": func(u *url.URL, _ *visitor) {
			u.Path = strings.TrimPrefix(rivalIssuer.RedirectURI, dev.URL)
		},
	} {
		t.Run("a callback is refused with "+name, func(t *testing.T) {
			browser := newVisitor(t)
			callback := pendingCallback(t, browser, login)
			spoil(callback, &browser)
			assert.Equal(t, http.StatusBadRequest, browser.open(callback.String()).status)
			assert.False(t, browser.signedInAs(dev, "Ada Lovelace"))
		})
	}

	for _, name := range []string{"nonce", "code_challenge"} {
		t.Run("a code for another "+name+" is refused", func(t *testing.T) {
			browser := newVisitor(t)
			request := browser.until(idp.url).open(login).redirect(t)
			query := request.Query()
			query.Set(name, strings.Repeat("A", 43))
			request.RawQuery = query.Encode()
			page := browser.signIn(request.String(), adaLovelace)
			assert.GreaterOrEqual(t, page.status, http.StatusBadRequest)
			assert.Equal(t, issuer.RedirectURI, dev.URL+page.url.Path)
			assert.False(t, browser.signedInAs(dev, "Ada Lovelace"))
		})
	}

	t.Run("the provider's refusal is shown as text", func(t *testing.T) {
		browser := newVisitor(t)
		callback := browser.until(issuer.RedirectURI).post(idp.url, browser.open(login).url.String(), nil).redirect(t)
		callback.RawQuery = strings.Replace(callback.RawQuery, "error_description=", "error_description="+url.QueryEscape(hostileName), 1)
		page := browser.open(callback.String())
		assert.GreaterOrEqual(t, page.status, http.StatusBadRequest)
		assert.Contains(t, page.text(), "access_denied")
		assert.NotContains(t, page.body, "<img src=x")
	})

	t.Run("hostile names stay text", func(t *testing.T) {
		browser := newVisitor(t)
		me := browser.signIn(login, claimSet{"sub": hostileName, "name": hostileName})
		assert.Contains(t, me.text(), hostileName)
		hostile := url.QueryEscape(hostileName)
		for _, path := range []string{
			"/auth/me", "/auth/login?tenant=" + hostile, "/auth/login?issuer=" + hostile,
			"/auth/login?tenant=" + acme.Name + "&next=/" + hostile, "/auth/device?user_code=" + hostile + "&tenant=" + hostile,
		} {
			assert.NotContains(t, browser.open(dev.URL+path).body, "<img src=x", path)
		}
	})

	t.Run("the chooser offers the tenant's issuers and the platform's", func(t *testing.T) {
		page := newVisitor(t).open(dev.URL + "/auth/login?tenant=" + acme.Name)
		var offered []string
		for _, link := range regexp.MustCompile(`issuer=([^&"]+)`).FindAllStringSubmatch(page.body, -1) {
			name, err := url.QueryUnescape(link[1])
			require.NoError(t, err)
			offered = append(offered, name)
		}
		assert.ElementsMatch(t, []string{"sso", "platform/dev"}, offered)
	})
}

func TestOIDCClaimsFromUserInfo(t *testing.T) {
	idp := startProvider(t, "--thin")
	dev := ownDeployment(t, pinIssuers(idp.url), "")
	acme := newOwnedTenant(t, dev)
	idp.connect(t, acme, roleRule(sdk.RoleDeveloper, "groups", "eng"))
	me := newVisitor(t).signIn(loginURL(dev, acme.Name, "sso", ""), adaLovelace).text()
	assert.Contains(t, me, "Ada Lovelace")
	assert.Contains(t, me, sdk.RoleDeveloper)
}

func TestOIDCClientCredentials(t *testing.T) {
	idp := startProvider(t)
	dev := ownDeployment(t, pinIssuers(idp.url), "")
	acme := newOwnedTenant(t, dev)
	account, err := acme.owner.CreateAccount(t.Context(), sdk.AccountRequest{Name: "nightly"})
	require.NoError(t, err)
	idp.connect(t, acme, everyoneDevelops, sdk.ClaimRule{Claims: map[string]string{"client_id": "batch"}, ServiceAccount: "nightly"})

	batch := acme.as(idp.machineToken(t, "batch", ourAudience))
	me := identityOf(t, batch)
	assert.Equal(t, []string{sdk.KindServiceAccount, account.ID}, []string{me.Kind, me.ID})
	require.NoError(t, tryWork(t, batch))
	requireUnauthenticated(t, acme.as(idp.machineToken(t, "batch", "urn:another:api")), "audience")

	stranger := acme.as(idp.machineToken(t, "stranger", ourAudience))
	assert.Equal(t, sdk.KindMachine, identityOf(t, stranger).Kind)
	requirePowerless(t, stranger)
	_, err = stranger.AcceptInvitation(t.Context(), acme.invite(t, sdk.RoleDeveloper))
	requireProblem(t, err, sdk.CodeForbidden)
}

func TestOIDCOneTimeLink(t *testing.T) {
	dev := ownDeployment(t, "", "")
	var link string
	eventually(t, "the link is printed", func() bool {
		link = regexp.MustCompile(regexp.QuoteMeta(dev.URL) + `/issuer/enter\?code=\S+`).FindString(dev.Log())
		return link != ""
	})
	admin := identityOf(t, dev.Client.WithToken(dev.AdminToken))

	stranger := newVisitor(t)
	assert.Equal(t, http.StatusForbidden, stranger.open(loginURL(dev, "", "platform/dev", "")).status)
	assert.Equal(t, http.StatusForbidden, stranger.open(link+"x").status)
	assert.Equal(t, http.StatusForbidden, stranger.open(dev.URL+"/issuer/enter").status)

	browser := newVisitor(t)
	assert.Equal(t, "/console/dev", browser.open(link).url.Path)
	require.True(t, browser.signedInAs(dev, admin.Name))
	assert.Equal(t, http.StatusForbidden, stranger.open(link).status)
	assert.Equal(t, http.StatusForbidden, stranger.open(loginURL(dev, "", "platform/dev", "")).status)
	assert.Equal(t, http.StatusForbidden, stranger.open(dev.URL+"/issuer/enter?code=").status)

	device := startDeviceLogin(t, dev, "")
	browser.decide(browser.open(device.page), "approve")
	me := identityOf(t, device.caller(t))
	assert.Equal(t, []any{admin.Issuer, admin.Subject, true}, []any{me.Issuer, me.Subject, me.Operator})
}
