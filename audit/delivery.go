package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	deliveryTimeout = 15 * time.Second
	// A message stays well under the megabyte that many receivers accept at most.
	recordsAtOnce = 100
	bytesAtOnce   = 128 << 10
	largestDetail = 128 << 10
	// checkpointSpacing is the least time between two checkpoints.
	checkpointSpacing = 5 * time.Second
	longestRetry      = time.Hour
)

func (s *Service) startDeliveries(ctx context.Context, jobs *sync.WaitGroup) error {
	due, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]webhook, error) {
		return store.List[webhook](tx, store.Where(
			"due_at <= ? AND delivered < (SELECT size FROM logs WHERE logs.tenant_id = webhooks.tenant_id)", store.Now()))
	})
	for _, hook := range due {
		claim := store.Set{"due_at": store.Now().Add(4 * deliveryTimeout)}
		claimed, failed := s.setWebhook(ctx, &hook, claim, store.Where("due_at <= ?", store.Now()))
		if err = cmp.Or(err, failed); claimed {
			jobs.Go(func() { s.deliver(ctx, &hook) })
		}
	}
	return err
}

// setWebhook changes nothing if another server has moved the webhook on, or it was deleted.
func (s *Service) setWebhook(ctx context.Context, hook *webhook, set store.Set, clauses ...store.Clause) (bool, error) {
	return store.Commit(context.WithoutCancel(ctx), s.db, store.Tenant(hook.TenantID), func(tx *store.Tx) (bool, error) {
		changed, err := store.Change[webhook](tx, set, append(clauses, store.ByID(hook.ID), store.Where("delivered = ?", hook.Delivered))...)
		return changed == 1, err
	})
}

// deliver sends messages for as long as its claim lasts. Nothing is ever skipped:
// a message is tried until it is taken.
func (s *Service) deliver(ctx context.Context, hook *webhook) {
	for began, more := time.Now(), true; more; {
		var err error
		more, err = s.sendNext(ctx, hook)
		more = more && err == nil && time.Since(began) < deliveryTimeout
		set := store.Set{"delivered": hook.Sending, "failures": 0, "last_error": ""}
		switch {
		case ctx.Err() != nil && err != nil:
			set = store.Set{"due_at": store.Now()}
		case err != nil:
			wait := min(time.Second<<min(hook.Failures, 12), longestRetry)
			set = store.Set{"failures": hook.Failures + 1, "last_error": fmt.Sprintf("%+.300q", err), "due_at": store.Now().Add(wait)}
		case hook.Settings.Sends == sdk.SendsCheckpoints:
			set["due_at"] = store.Now().Add(checkpointSpacing)
		case !more:
			set["due_at"] = store.Now()
		}
		kept, _ := s.setWebhook(ctx, hook, set) // if it fails, the claim runs out
		more, hook.Delivered, hook.Failures = more && kept, hook.Sending, 0
	}
}

func (s *Service) sendNext(ctx context.Context, hook *webhook) (more bool, err error) {
	if hook.Settings.Sends == sdk.SendsCheckpoints {
		checkpoint, err := s.log.Checkpoint(ctx, hook.TenantID)
		if err != nil {
			return false, err
		}
		hook.Sending = checkpoint.Size
		return false, s.post(ctx, hook, checkpoint)
	}
	query := evidence.Query{RecordFilter: sdk.RecordFilter{Types: hook.Settings.Types}, After: new(hook.Delivered - 1), Limit: recordsAtOnce, Bytes: bytesAtOnce, Unflushed: true}
	if hook.Settings.Sends == sdk.SendsSlack {
		query.Limit = noticesAtOnce
	}
	if hook.Sending > hook.Delivered {
		query.Size = hook.Sending
	}
	found, err := s.log.Search(ctx, hook.TenantID, query)
	if err != nil {
		return false, err
	}
	var data []any
	for _, record := range found.Records {
		if record.Drill {
			continue // it must page nobody
		}
		shown := show(record)
		if len(shown.Detail) > largestDetail {
			shown.Detail = fmt.Appendf(nil, `{"omitted_bytes":%d}`, len(shown.Detail))
		}
		switch hook.Settings.Sends {
		case sdk.FormatOCSF:
			data = append(data, render.OCSF(hook.TenantID, shown))
		case sdk.SendsSlack:
			data = append(data, slackBlocks(shown)...)
		default:
			data = append(data, shown)
		}
	}
	if hook.Sending = found.Reached + 1; data == nil {
		return found.More, nil
	}
	if kept, err := s.setWebhook(ctx, hook, store.Set{"sending": hook.Sending}); !kept {
		return false, cmp.Or(err, errors.New("the webhook has changed"))
	}
	return found.More, s.post(ctx, hook, data)
}

// post follows no redirect, and ignores the reply's body.
func (s *Service) post(ctx context.Context, hook *webhook, data any) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	now, id := time.Now(), fmt.Sprintf("%s_%d", hook.ID, hook.Sending)
	message := map[string]any{"type": "evidence." + hook.Settings.Sends, "timestamp": store.Time(now), "tenant_id": hook.TenantID, "data": data}
	if hook.Settings.Sends == sdk.SendsSlack {
		message = slackMessage(data)
	}
	body, errBody := json.Marshal(message)
	key, errKey := store.View(ctx, s.db, store.Tenant(hook.TenantID), s.Tenants.Key)
	secret, errSecret := key.Open(hook.ID, hook.SealedSecret)
	signer, errSigner := standardwebhooks.NewWebhookRaw(secret)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, hook.Settings.URL, bytes.NewReader(body))
	if err := cmp.Or(errBody, errKey, errSecret, errSigner, err); err != nil {
		return err
	}
	signature, err := signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"bulkhead/" + version.Version},
		"Webhook-Id": {id}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)}, "Webhook-Signature": {signature},
	}
	response, err := s.outbound.For(hook.TenantID).RoundTrip(request)
	if err != nil {
		return addrguard.WithoutAddresses(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4096)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}
