package apply

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	maxURL    = 2048
	urlAdvice = "a URL such as https://example.com/hook, with no password"
)

type webhook struct {
	place
	sdk.WebhookRequest
	// variable holds the URL, if the file does not.
	variable string
}

func readWebhooks(f file, root *yaml.Node) (webhooks []webhook) {
	for _, n := range f.Items(root, "the webhooks") {
		fields := f.Fields(n, "a webhook", "url", "url_env", "sends", "types")
		w := webhook{place: place{f.path, n.Line}, variable: f.Text(fields["url_env"], "url_env")}
		w.WebhookRequest = sdk.WebhookRequest{
			URL:   f.Text(fields["url"], "url"),
			Sends: f.Choice(fields["sends"], "sends", sdk.SendsRecords, sdk.FormatOCSF, sdk.SendsCheckpoints, sdk.SendsSlack),
			Types: f.Set(fields["types"], "types", func(n *yaml.Node) string {
				name := f.Text(n, "types")
				if name != "" {
					f.check(n.Line, evidence.CheckTypes("types", []string{name}))
				}
				return name
			}),
		}.WithDefaults()
		switch {
		case n.Kind != yaml.MappingNode:
		case (fields["url"] == nil) == (fields["url_env"] == nil):
			f.Fault(n.Line, "a webhook needs url or url_env, and not both")
		case w.URL != "" && !isURL(w.URL):
			f.Fault(fields["url"].Line, "url must be %s", urlAdvice)
		case fields["types"] != nil && len(fields["types"].Content) == 0 && fields["types"].Kind == yaml.SequenceNode:
			f.Fault(fields["types"].Line, "types is an empty list; name some, or remove the key for the default")
		case w.Sends == sdk.SendsCheckpoints && w.Types != nil:
			f.Fault(fields["types"].Line, "a checkpoint covers records of every type; remove types")
		}
		for _, other := range webhooks {
			if w.URL+w.variable != "" && other.variable == w.variable && other.is(w.WebhookRequest) {
				f.Fault(n.Line, "%s", other.repeated())
			}
		}
		webhooks = append(webhooks, w)
	}
	return webhooks
}

func isURL(text string) bool {
	target, err := url.Parse(text)
	return err == nil && len(text) <= maxURL && target.Hostname() != "" && target.User == nil && (target.Scheme == "https" || target.Scheme == "http")
}

// is tells webhooks apart, which have no names.
func (w webhook) is(other sdk.WebhookRequest) bool {
	return w.URL == other.URL && w.Sends == other.Sends
}

func (w webhook) repeated() string {
	return fmt.Sprintf("the webhook on line %d sends the same to the same URL; merge their types", w.line)
}

// webhookName leaves out the URL's path, which is often a secret, since plans end up in logs.
func webhookName(w sdk.WebhookRequest) string {
	target, _ := url.Parse(w.URL)
	return w.Sends + " to " + cmp.Or(target, &url.URL{}).Host
}

// wantedWebhooks fills in URLs only now, so that a credential that cannot read webhooks need not be given them.
func (p *planner) wantedWebhooks() (webhooks []webhook) {
	for _, w := range p.dir.webhooks {
		if w.variable != "" {
			w.URL = strings.TrimSpace(p.Getenv(w.variable))
		}
		if !isURL(w.URL) {
			p.faults = append(p.faults, w.fault("url_env: set $%s to %s", w.variable, urlAdvice))
		} else if i := slices.IndexFunc(webhooks, func(other webhook) bool { return other.is(w.WebhookRequest) }); i >= 0 {
			p.faults = append(p.faults, w.fault("%s", webhooks[i].repeated()))
		}
		webhooks = append(webhooks, w)
	}
	return webhooks
}

func (p *planner) webhooks() {
	left := slices.Clone(p.server.webhooks)
	for _, wanted := range p.wantedWebhooks() {
		item, replaced := &Item{Kind: "webhook", Name: webhookName(wanted.WebhookRequest)}, ""
		// Of several at one URL, one that is in step is the one to keep.
		i := slices.IndexFunc(left, func(w sdk.Webhook) bool {
			return wanted.is(w.WebhookRequest) && typeChanges(w.Types, wanted.Types) == nil
		})
		if i < 0 {
			i = slices.IndexFunc(left, func(w sdk.Webhook) bool { return wanted.is(w.WebhookRequest) })
		}
		if i < 0 {
			item.Action, item.Changes = Create, listChange("types", nil, wanted.Types)
		} else {
			if item.ID, item.Changes = left[i].ID, typeChanges(left[i].Types, wanted.Types); item.Changes != nil {
				item.Action, replaced = Replace, item.ID
			}
			left = slices.Delete(left, i, i+1)
		}
		p.want(item, sdk.ActionEvidenceManage, func(ctx context.Context, client *sdk.Client, item *Item) error {
			// The new one comes first, so that no record falls between the two.
			created, err := client.CreateWebhook(ctx, wanted.WebhookRequest)
			if err != nil {
				return err
			} else if item.ID, item.Secret = created.ID, created.Secret; replaced == "" {
				return nil
			}
			return client.DeleteWebhook(ctx, replaced)
		})
	}
	for _, stored := range left {
		p.extra(&Item{Kind: "webhook", Name: webhookName(stored.WebhookRequest), ID: stored.ID}, sdk.ActionEvidenceManage,
			func(ctx context.Context, client *sdk.Client, _ *Item) error {
				return client.DeleteWebhook(ctx, stored.ID)
			})
	}
}

// typeChanges reads types as the server does, for which a,b is two and none is all.
func typeChanges(was, is []string) []sdk.PolicyChange {
	split := func(types []string) []string { return strings.Split(cmp.Or(strings.Join(types, ","), "all"), ",") }
	return listChange("types", split(was), split(is))
}
