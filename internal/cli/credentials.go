package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const envAdminToken = "BULKHEAD_ADMIN_TOKEN"

// caller chooses between a dev's two credentials.
type caller int

const (
	asAnyone caller = iota
	asPerson
)

// client takes the first credential that there is: the environment's, the saved
// login, or a local dev's. The last two go only to the server that they came from.
func (a *app) client(as caller) (*sdk.Client, error) {
	url, key := os.Getenv(sdk.EnvURL), os.Getenv(sdk.EnvAPIKey)
	if as == asPerson && url != "" {
		key = cmp.Or(os.Getenv(envAdminToken), key)
	}
	if key == "" {
		login, err := readLogin()
		switch {
		case err != nil:
			return nil, err
		case !login.isFor(cmp.Or(url, login.URL)):
		case login.expired():
			// Otherwise a command could reach a local dev unnoticed.
			note("the login to %s has expired", login.URL)
		default:
			return a.newClient(login.URL, login.Token, login.Tenant)
		}
	}
	if url != "" {
		if key == "" {
			return nil, fmt.Errorf("no credential for %s; run `bulkhead login`, or set %s", url, sdk.EnvAPIKey)
		}
		return a.newClient(url, key, "")
	}
	env, err := dev.Discover()
	if errors.Is(err, dev.ErrNotRunning) {
		return nil, fmt.Errorf("%w; start one with `make run`, run `bulkhead login`, or set %s and %s", err, sdk.EnvURL, sdk.EnvAPIKey)
	} else if err != nil {
		return nil, err
	}
	if as == asPerson {
		return a.newClient(env.URL, cmp.Or(key, env.AdminToken), "")
	}
	return a.newClient(env.URL, cmp.Or(key, env.APIKey), "")
}

func (a *app) newClient(url, token, savedTenant string) (*sdk.Client, error) {
	client, err := sdk.New(url, token)
	if err != nil {
		return nil, err
	}
	client.OnHold = func(held *sdk.Problem) { note("waiting for a person: `bulkhead approvals show %s`", held.ApprovalID) }
	client.Tenant = cmp.Or(os.Getenv(sdk.EnvTenant), savedTenant)
	if a.tenant != nil {
		client.Tenant = *a.tenant
	}
	return client, nil
}

// savedLogin is what `bulkhead login` keeps. It is zero if there is none.
type savedLogin struct {
	URL       string    `json:"url"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
	Tenant    string    `json:"tenant,omitempty"`
}

func (l savedLogin) isFor(url string) bool {
	return l.Token != "" && strings.TrimRight(l.URL, "/") == strings.TrimRight(url, "/")
}

func (l savedLogin) expired() bool { return !l.ExpiresAt.IsZero() && time.Now().After(l.ExpiresAt) }

func loginPath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "bulkhead", "login.json"), err
}

func readLogin() (login savedLogin, _ error) {
	path, err := loginPath()
	if err != nil {
		return login, nil //nolint:nilerr // with no home directory, nothing was saved
	}
	content, err := bounded.ReadFile(path, 1)
	if errors.Is(err, fs.ErrNotExist) {
		return login, nil
	} else if err != nil {
		return login, err
	}
	if err := json.Unmarshal(content, &login); err != nil {
		return savedLogin{}, fmt.Errorf("%s is damaged; run `bulkhead login` or `bulkhead logout`: %w", path, err)
	}
	return login, nil
}

func (l savedLogin) save(path string) error {
	content, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Static, so that an earlier file's wider mode is not kept.
	return renameio.WriteFile(path, content, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
}
