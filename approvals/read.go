package approvals

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const recentRecords = 12

func (a *approval) isDecidedBy(tx *store.Tx, caller *tenants.Caller) bool {
	if caller.Kind != sdk.KindPerson {
		return a.Kind != policy.StepDownload && a.Customer != "" && caller.Can(sdk.ActionApprovalsRelay)
	}
	_, err := a.gatesFor(tx, caller.AsDecider())
	return err == nil
}

// showTo keeps a download's bytes from whoever is waiting to get them.
func (s *Service) showTo(tx *store.Tx, caller *tenants.Caller, a *approval) (*sdk.Approval, error) {
	shown, err := s.show(tx, a)
	if a.SealedDetail != nil && !a.isDecidedBy(tx, caller) {
		if shown.Action.Fields = a.withoutValues(shown.Action.Fields); a.Kind == policy.StepDownload || !caller.Can(sdk.ActionEvidenceRead) {
			shown.Action.Fields, shown.Action.Body, shown.Action.Partial = nil, "", shown.Action.BodyBytes > 0
		}
	}
	if caller.TaskID != "" {
		shown.Votes = nil // an agent has no need to know whom to work on
	}
	return shown, err
}

// List returns a page of the approvals that match, without their fields and bodies.
func (s *Service) List(ctx context.Context, caller *tenants.Caller, filter sdk.ApprovalFilter, paging store.Paging) (*sdk.Page[sdk.Approval], error) {
	return tenants.Read(ctx, s.Tenants.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (*sdk.Page[sdk.Approval], error) {
		return store.PageOf(tx, paging, func(a *approval) (string, *sdk.Approval, error) {
			shown, err := s.showTo(tx, caller, a)
			return a.ID, shown, err
		}, caller.Visible(brief, store.If(filter.SessionID+filter.TaskID == "", store.Where("NOT drill")),
			store.If(filter.State == "open" || filter.State == sdk.ApprovalPending, isOpen),
			store.If(filter.State != "" && filter.State != "open", store.Where("state = ?", filter.State)),
			store.If(filter.SessionID != "", store.Where("session_id = ?", filter.SessionID)), store.If(filter.TaskID != "", inTask(filter.TaskID)),
			store.If(filter.Customer != "", store.Where("customer = ?", filter.Customer)))...)
	})
}

// Get returns an approval, after waiting that long for it to be decided.
func (s *Service) Get(ctx context.Context, caller *tenants.Caller, id string, wait time.Duration) (shown *sdk.Approval, _ error) {
	var a *approval
	decided := func() (bool, error) {
		return tenants.Read(ctx, s.Tenants.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (_ bool, err error) {
			if a, err = store.Find[approval](tx, "approval", id, caller.Visible(store.Without("sealed_body"))...); err == nil {
				shown, err = s.showTo(tx, caller, a)
			}
			if err == nil && caller.Kind == sdk.KindPerson {
				_, why := a.gatesFor(tx, caller.AsDecider())
				if refusal, refused := errors.AsType[*sdk.Problem](why); refused {
					shown.CannotDecide = refusal.Detail
				}
			}
			return err == nil && a.State != sdk.ApprovalPending, err
		})
	}
	done, err := decided()
	if err == nil && !done && wait > 0 {
		err = s.watch(ctx, a, wait, decided)
	}
	if err != nil || wait > 0 || a.SessionID == "" || !caller.Can(sdk.ActionEvidenceRead) {
		return shown, err
	}
	found, err := s.Tenants.Evidence.Search(ctx, a.TenantID, evidence.Query{Limit: recentRecords, RecordFilter: sdk.RecordFilter{
		SessionID: a.SessionID, Until: a.CreatedAt, Newest: true,
		Types: []string{"command.start", "process.exec", "file", "egress.request", "egress.connect", "agent", "finding", "task.mark"},
	}})
	if err != nil {
		return nil, err
	}
	for _, draft := range slices.Backward(found.Records) {
		draft.Summary, draft.Detail, draft.Salt = render.Summary(draft.Record), nil, ""
		shown.Recent = append(shown.Recent, draft.Record)
	}
	return shown, nil
}

// Body returns all that an open approval holds.
func (s *Service) Body(ctx context.Context, caller *tenants.Caller, id string) ([]byte, error) {
	return tenants.Read(ctx, s.Tenants.DB, caller, sdk.ActionEvidenceRead, func(tx *store.Tx) ([]byte, error) {
		key, errKey := s.Tenants.Key(tx)
		a, err := store.Find[approval](tx, "approval", id)
		if err := cmp.Or(errKey, err); err != nil {
			return nil, err
		} else if a.SealedBody == nil {
			return nil, problem.New(sdk.CodeNotFound, "the approval holds no body, or no longer does")
		}
		return key.Open(a.ID+"body", a.SealedBody)
	})
}
