package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) webhooks() templ.Component {
	return v.webhooksPage(got(v.Audit.ListWebhooks(v.ctx, v.caller, everything))(v).Items)
}

func (v *visit) createWebhook() templ.Component {
	if request := (sdk.WebhookRequest{URL: v.field("url"), Sends: v.field("sends"), Types: v.words("types")}); v.valid(request) {
		return v.webhookMade(got(v.Audit.CreateWebhook(v.ctx, v.caller, request, ""))(v), got(v.Audit.ListWebhooks(v.ctx, v.caller, everything))(v).Items)
	}
	return nil
}

func (v *visit) deleteWebhook() templ.Component {
	v.ok(v.Audit.DeleteWebhook(v.ctx, v.caller, v.id()))
	return v.then("webhooks")
}
