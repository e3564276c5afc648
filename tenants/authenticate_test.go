package tenants

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/devissuer"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
	"github.com/bulkhead-sandbox/bulkhead/tenants/idp"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// setUp returns a service with one tenant, its key and its owner's token.
func setUp(t testing.TB, db *store.DB) (s *Service, key, owner Credential) {
	served := httptest.NewUnstartedServer(nil)
	location := "http://" + served.Listener.Addr().String()
	builtIn := devissuer.New(devissuer.Config{Key: seal.NewKey(), LocalURL: location})
	served.Config.Handler = builtIn
	served.Start()
	t.Cleanup(served.Close)
	s = New(Config{
		DB: db, Log: slog.Default(), MasterKey: seal.Ring{seal.NewKey()}, Guard: &addrguard.Guard{}, KeyLifetime: 5 * time.Minute,
		PlatformIssuers: []PlatformIssuer{{Location: location, IssuerSettings: sdk.IssuerSettings{URL: devissuer.Name, Audience: devissuer.Audience, ClientID: "c"}}},
	})
	var err error
	key.Token, err = s.Bootstrap(t.Context(), FirstTenant{Name: "first", Issuer: devissuer.Name, Subject: devissuer.Subject})
	require.NoError(t, err)
	owner.Token, err = builtIn.AccessToken()
	require.NoError(t, err)
	return s, key, owner
}

func TestAnotherServerSeesARevocation(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		first, key, owner := setUp(t, db)
		second := New(first.Config)
		machine, err := second.Authenticate(t.Context(), key)
		require.NoError(t, err)
		watched, stop := second.Watch(t.Context(), key, machine)
		defer stop()

		person, err := first.Authenticate(t.Context(), owner)
		require.NoError(t, err)
		require.NoError(t, first.RevokeKey(t.Context(), person, machine.source.ID))
		select {
		case <-watched.Done():
		case <-time.After(time.Minute):
			require.Fail(t, "the stream lives on")
		}
		_, err = second.Authenticate(t.Context(), key)
		assert.True(t, sdk.HasCode(err, sdk.CodeUnauthenticated))
		assert.Less(t, cacheLifetime+recheckInterval, time.Second, "the bound that the docs promise")
	})
}

func TestEachTenantHasItsOwnKey(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		s, _, _ := setUp(t, db)
		var keys []seal.Key
		for _, name := range []string{"a", "b"} {
			created, err := s.CreateTenant(t.Context(), &Caller{Me: sdk.Me{Operator: true}}, sdk.TenantRequest{Name: name}, "")
			require.NoError(t, err)
			key, err := store.View(t.Context(), db, store.Tenant(created.ID), s.Key)
			require.NoError(t, err)
			keys = append(keys, key)

			thief := New(Config{DB: db, Guard: s.Guard, MasterKey: seal.Ring{seal.NewKey()}})
			_, err = store.View(t.Context(), db, store.Tenant(created.ID), thief.Key)
			require.ErrorIs(t, err, seal.ErrBroken)
		}
		sealed := keys[0].Seal("place", []byte("text"))
		opened, err := keys[0].Open("place", sealed)
		require.NoError(t, err)
		assert.Equal(t, "text", string(opened))
		_, err = keys[1].Open("place", sealed)
		require.ErrorIs(t, err, seal.ErrBroken)
		_, err = keys[0].Open("elsewhere", sealed)
		require.ErrorIs(t, err, seal.ErrBroken)
	})
}

// BenchmarkAuthenticate is all that a request pays to be admitted. "cold" is the
// first request, and then one in every half second.
func BenchmarkAuthenticate(b *testing.B) {
	s, key, owner := setUp(b, storetest.Open(b, filepath.Join(b.TempDir(), "bench.db")))
	for name, credential := range map[string]Credential{"key": key, "oidc": owner} {
		for _, state := range []string{"warm", "cold"} {
			b.Run(name+"/"+state, func(b *testing.B) {
				for b.Loop() {
					if state == "cold" {
						s.callers.invalidate("")
					}
					caller, err := s.Authenticate(b.Context(), credential)
					if err != nil || s.CountRequest(b.Context(), caller) != nil || caller.Require(sdk.ActionCommandsRun) != nil {
						b.Fatal("refused", err)
					}
					_, stop := s.Watch(b.Context(), credential, caller)
					stop()
				}
			})
		}
	}
}

func TestEveryKindOfCredentialIsRecognised(t *testing.T) {
	secrets := []string{MintGlass(seal.Ring{seal.NewKey()}, Glass{})}
	for _, prefix := range []string{keyPrefix, tokenPrefix, signInPrefix, LinkPrefix} {
		secrets = append(secrets, ids.Secret(prefix))
	}
	for _, secret := range secrets {
		assert.True(t, HoldsCredential("Bearer "+secret), secret[:4])
		assert.False(t, HoldsCredential(secret[:20]), secret[:4])
	}
}

func TestAPersonsOldestSignInsGiveWay(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		add := func(person string, age int) {
			row := &signIn{Hash: fmt.Sprint(person, age), IssuerID: "shared", PersonID: person, Claims: idp.Claims{}, ExpiresAt: store.Now().Add(time.Duration(-age) * time.Minute)}
			require.NoError(t, db.Update(t.Context(), store.Platform, row.insert))
		}
		add("other", 100)
		for age := 60; age > 0; age-- {
			add("eager", age)
		}
		kept, err := store.View(t.Context(), db, store.Platform, func(tx *store.Tx) ([]string, error) { return store.Aggregate[signIn, []string](tx, "hash") })
		require.NoError(t, err)
		assert.Len(t, kept, 51)
		assert.Subset(t, kept, []string{"other100", "eager1", "eager50"})
	})
}
