package audit

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/url"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const maxWebhooks = 8

type webhook struct {
	store.Owned
	ID           string             `gorm:"primaryKey"`
	Settings     sdk.WebhookRequest `gorm:"serializer:json"`
	SealedSecret []byte
	// The log is delivered up to the size Delivered. A message that has been tried
	// goes up to Sending, so that a retry is the same message.
	Delivered, Sending int64
	Failures           int64
	LastError          string
	// DueAt is also the claim of whichever server is delivering.
	DueAt     time.Time
	CreatedAt time.Time
}

// View implements store.Listed.
func (w webhook) View() (string, sdk.Webhook) {
	return w.ID, sdk.Webhook{ID: w.ID, WebhookRequest: w.Settings, Delivered: w.Delivered, Failures: w.Failures, LastError: w.LastError, CreatedAt: w.CreatedAt}
}

func (s *Service) checkWebhook(tenantID string, request sdk.WebhookRequest) error {
	target, err := url.Parse(request.URL)
	if err != nil || target.Hostname() == "" || target.User != nil || (target.Scheme != "https" && target.Scheme != "http") {
		return problem.Invalid("url", "must be a URL such as https://example.com/hook, with no password")
	} else if err := s.Tenants.Guard.For(tenantID).CheckURL(target); err != nil {
		return problem.Invalid("url", "%v", err)
	} else if request.Sends == sdk.SendsCheckpoints && len(request.Types) > 0 {
		return problem.Invalid("types", "a checkpoint covers records of every type")
	}
	return evidence.CheckTypes("types", request.Types)
}

// CreateWebhook returns a webhook with its secret.
func (s *Service) CreateWebhook(ctx context.Context, caller *tenants.Caller, request sdk.WebhookRequest, idempotencyKey string) (*sdk.Webhook, error) {
	request = request.WithDefaults()
	if err := cmp.Or(caller.Require(sdk.ActionEvidenceManage), s.checkWebhook(caller.TenantID, request)); err != nil {
		return nil, err
	} else if err := s.log.Flush(ctx, caller.TenantID); err != nil {
		return nil, err
	}
	// A URL's path is often a secret itself.
	recorded := request
	target, _ := url.Parse(request.URL)
	recorded.URL = target.Scheme + "://" + target.Host
	return tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceManage, tenants.Change{Type: "webhook.create", Request: recorded},
		func(tx *store.Tx) (*sdk.Webhook, error) {
			key, errKey := s.Tenants.Key(tx)
			size, errSize := evidence.Size(tx)
			fresh, secret := &webhook{ID: ids.New("whk"), Settings: request, Delivered: size, DueAt: store.Now()}, seal.NewKey()
			fresh.SealedSecret = key.Seal(fresh.ID, secret[:])
			row, err := store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, request, func() (*webhook, error) {
				return fresh, cmp.Or(errKey, errSize, store.RequireRoom[webhook](tx, "webhooks", maxWebhooks), store.Insert(tx, fresh))
			})
			if err != nil {
				return nil, err
			}
			opened, err := key.Open(row.ID, row.SealedSecret)
			shown := store.ItemOf(row)
			shown.Secret = "whsec_" + base64.StdEncoding.EncodeToString(opened)
			return shown, err
		})
}

// ListWebhooks returns a page of the webhooks.
func (s *Service) ListWebhooks(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Webhook], error) {
	return tenants.Read(ctx, s.db, caller, sdk.ActionEvidenceManage, func(tx *store.Tx) (*sdk.Page[sdk.Webhook], error) {
		return store.Page[webhook](tx, paging)
	})
}

// DeleteWebhook waits for its record, since it makes the tenant less watched.
func (s *Service) DeleteWebhook(ctx context.Context, caller *tenants.Caller, id string) error {
	_, err := tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceManage, tenants.Change{Type: "webhook.delete", ID: id},
		func(tx *store.Tx) (int64, error) {
			if _, err := store.Find[webhook](tx, "webhook", id); err != nil {
				return 0, err
			}
			return store.Delete[webhook](tx, store.ByID(id))
		})
	return err
}
