package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// secretNote is what E2B keeps beside a secret's value.
type secretNote struct {
	Metadata  map[string]string
	CreatedAt time.Time
}

type secretRequest struct {
	Name, Value string
	Metadata    map[string]string
}

// A secret's ID is its name. The door sees routed secrets alone, and so never replaces one that names its hosts.
func (d *Door) secretRoutes() {
	route(d, "POST /secrets", http.StatusCreated, func(c call, asked secretRequest) (any, error) {
		if _, err := c.Tenants.GetSecret(c.ctx, c.caller, asked.Name); !sdk.HasCode(err, sdk.CodeNotFound) {
			return nil, cmp.Or(err, error(problem.New(sdk.CodeConflict, "there is a secret named %q already", asked.Name)))
		}
		return c.putSecret(asked, secretNote{CreatedAt: store.Now()})
	})
	route(d, "POST /secrets/{name}", http.StatusOK, func(c call, asked secretRequest) (any, error) {
		found, err := c.findSecret()
		if err != nil {
			return nil, err
		}
		kept, err := c.secretNote(*found)
		if asked.Name = found.Name; err != nil {
			return nil, err
		}
		return c.putSecret(asked, kept)
	})
	route(d, "GET /secrets/{name}", http.StatusOK, func(c call, _ none) (any, error) {
		found, err := c.findSecret()
		if err != nil {
			return nil, err
		}
		return c.showSecret(*found)
	})
	route(d, "DELETE /secrets/{name}", http.StatusNoContent, func(c call, _ none) (any, error) {
		found, err := c.findSecret()
		if err != nil {
			return nil, err
		} else if err := applied(c.sessions.RevokeSecret(c.ctx, c.caller, found.Name)); err != nil {
			return nil, err
		}
		return nil, c.forget(noteSecret, found.Name)
	})
	route(d, "GET /secrets", http.StatusOK, func(c call, _ none) (any, error) {
		list := func(paging store.Paging) (*sdk.Page[sdk.Secret], error) {
			return c.Tenants.ListSecrets(c.ctx, c.caller, paging)
		}
		return paged(c, ascending(list, routed, func(s sdk.Secret) string { return s.Name }), c.showSecret)
	})
}

func routed(s sdk.Secret) bool { return s.Kind == sdk.SecretRouted }

func (c call) findSecret() (*sdk.Secret, error) {
	found, err := c.Tenants.GetSecret(c.ctx, c.caller, c.r.PathValue("name"))
	if err == nil && !routed(*found) {
		return nil, problem.NotFound("secret")
	}
	return found, err
}

func (c call) putSecret(asked secretRequest, kept secretNote) (any, error) {
	request := sdk.SecretRequest{Value: asked.Value, SecretSettings: sdk.SecretSettings{Kind: sdk.SecretRouted}}
	if encoded, _ := json.Marshal(asked.Metadata); len(encoded) > 16<<10 {
		return nil, problem.Invalid("metadata", "is over 16 KiB")
	} else if err := door.Check(request); err != nil {
		return nil, err
	} else if asked.Metadata != nil {
		kept.Metadata = asked.Metadata
	}
	saved, err := c.sessions.PutSecret(c.ctx, c.caller, asked.Name, request)
	if err != nil {
		return nil, err
	} else if err := cmp.Or(c.remember(note{Kind: noteSecret, ID: saved.Name}, kept), applied(saved.Rollout, nil)); err != nil {
		return nil, err
	}
	return c.showSecret(*saved)
}

func (c call) secretNote(s sdk.Secret) (secretNote, error) {
	kept := secretNote{CreatedAt: s.UpdatedAt}
	_, err := c.recall(noteSecret, s.Name, &kept)
	return kept, err
}

func (c call) showSecret(s sdk.Secret) (map[string]any, error) {
	kept, err := c.secretNote(s)
	return map[string]any{
		"secretID": s.Name, "name": s.Name, "currentVersion": s.Version, "metadata": kept.Metadata, "createdAt": kept.CreatedAt, "updatedAt": s.UpdatedAt,
	}, err
}
