package sdk

import (
	"cmp"
	"context"
	"iter"
	"time"
)

// The values of WebhookRequest.Sends, besides FormatOCSF.
const (
	SendsRecords     = "records"
	SendsCheckpoints = "checkpoints"
	// SendsSlack is for an incoming webhook of Slack, or of a chat that takes its format.
	SendsSlack = "slack"
)

// WebhookRequest describes a webhook. It gets what is recorded from now on.
type WebhookRequest struct {
	URL   string   `json:"url" maxLength:"2048"`
	Sends string   `json:"sends,omitempty" enum:"records,ocsf,checkpoints,slack" doc:"Default: records"`
	Types []string `json:"types,omitempty" maxItems:"32" doc:"Types of record, or families. Default: all, or for slack, approval.request and kill.create"`
}

// WithDefaults fills in what was left out, as the server does.
func (w WebhookRequest) WithDefaults() WebhookRequest {
	if w.Sends = cmp.Or(w.Sends, SendsRecords); w.Sends == SendsSlack && len(w.Types) == 0 {
		w.Types = []string{"approval.request", "kill.create"}
	}
	return w
}

// Webhook delivers evidence in order and at least once, signed as Standard Webhooks.
type Webhook struct {
	ID string `json:"id"`
	WebhookRequest
	Secret    string    `json:"secret,omitempty" doc:"Only on create: whsec_…"`
	Delivered int64     `json:"delivered" doc:"The size of the log up to which all has been delivered"`
	Failures  int64     `json:"failures" doc:"In a row"`
	LastError string    `json:"last_error,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// CreateWebhook returns the webhook with its signing secret.
func (c *Client) CreateWebhook(ctx context.Context, webhook WebhookRequest) (*Webhook, error) {
	return create[Webhook](ctx, c, route("/webhooks"), webhook)
}

// ListWebhooks yields the webhooks with the state of their deliveries.
func (c *Client) ListWebhooks(ctx context.Context) iter.Seq2[Webhook, error] {
	return list[Webhook](ctx, c, route("/webhooks"), nil)
}

// DeleteWebhook stops a webhook.
func (c *Client) DeleteWebhook(ctx context.Context, id string) error {
	return c.remove(ctx, route("/webhooks/%s", id))
}
