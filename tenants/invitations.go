package tenants

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const maxInvitations = 1000

type invitation struct {
	store.Owned
	ID        string `gorm:"primaryKey"`
	Hash      string
	Roles     []string `gorm:"serializer:json"`
	Note      string
	CreatedBy string
	ExpiresAt time.Time
}

// View implements store.Listed.
func (i invitation) View() (string, sdk.Invitation) {
	return i.ID, sdk.Invitation{ID: i.ID, Roles: i.Roles, Note: i.Note, CreatedBy: i.CreatedBy, ExpiresAt: i.ExpiresAt}
}

func unexpired() store.Clause { return store.Where("expires_at > ?", store.Now()) }

func newInvitation(createdBy string, request sdk.InvitationRequest) (_ *invitation, code string) {
	code = ids.Secret("bhi")
	return &invitation{
		ID: ids.New("inv"), Hash: ids.Hash(code), Roles: request.Roles, Note: request.Note, CreatedBy: createdBy,
		ExpiresAt: after(cmp.Or(request.TTLSeconds, 7*day)),
	}, code
}

// Invite returns an invitation with its code. A repeat of the attempt replaces the code.
func (s *Service) Invite(ctx context.Context, caller *Caller, request sdk.InvitationRequest, idempotencyKey string) (*sdk.Invitation, error) {
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: "invitation.create", Request: request}, func(tx *store.Tx) (*sdk.Invitation, error) {
		if err := CheckLine("note", request.Note); err != nil {
			return nil, err
		}
		fresh, code := newInvitation(caller.ID, request)
		invited, err := store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, request, func() (*invitation, error) {
			return fresh, cmp.Or(store.RequireRoom[invitation](tx, "open invitations", maxInvitations), store.Insert(tx, fresh))
		})
		if err != nil {
			return nil, err
		}
		invited.Hash = fresh.Hash
		shown := store.ItemOf(invited)
		shown.Code = code
		return shown, store.Write(tx, invited, "hash")
	})
}

// ListInvitations returns a page of the open invitations.
func (s *Service) ListInvitations(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Invitation], error) {
	return Read(ctx, s.DB, caller, sdk.ActionAccessRead, func(tx *store.Tx) (*sdk.Page[sdk.Invitation], error) {
		return store.Page[invitation](tx, paging, unexpired())
	})
}

// RevokeInvitation withdraws an invitation.
func (s *Service) RevokeInvitation(ctx context.Context, caller *Caller, id string) error {
	return s.revoke(ctx, caller, "invitation.revoke", id, func(tx *store.Tx) error { return remove[invitation](tx, "invitation", id) })
}

// Accept makes the caller a member of the invitation's tenant.
func (s *Service) Accept(ctx context.Context, caller *Caller, code string) (*sdk.Member, error) {
	if caller.Kind != sdk.KindPerson {
		return nil, forbidden("only a signed-in person can accept an invitation")
	}
	unknown := problem.New(sdk.CodeNotFound, "no such invitation for this sign-in; it may have expired or been used")
	return store.Commit(ctx, s.DB, caller.reach(), func(tx *store.Tx) (*sdk.Member, error) {
		invited, err := store.Maybe[invitation](tx, byHash(code), unexpired())
		if invited == nil {
			return nil, cmp.Or(err, error(unknown))
		}
		s.accessChanged(tx)
		tx = tx.Within(invited.TenantID)
		if err := LockActive(tx); err != nil {
			return nil, err
		}
		if used, err := store.Delete[invitation](tx, store.ByID(invited.ID)); used == 0 {
			return nil, cmp.Or(err, error(unknown))
		}
		joined, err := join(tx, caller, invited.Roles)
		return store.Show(joined, cmp.Or(err, s.Evidence.Append(tx, caller.Deed("member.join", map[string]any{"invitation": invited.ID, "roles": invited.Roles}))))
	})
}

func join(tx *store.Tx, caller *Caller, roles []string) (*member, error) {
	if slices.Contains(roles, sdk.RoleOwner) {
		if err := adoptAccounts(tx, caller.ID); err != nil {
			return nil, err
		}
	}
	person, err := store.Maybe[member](tx, store.ByID(caller.ID))
	if err != nil {
		return nil, err
	}
	if person == nil {
		person = newMember(caller.Issuer, caller.Subject, caller.Name)
		person.Roles, person.Invited = roles, true
		return person, store.Insert(tx, person)
	}
	person.Roles, person.Invited, person.RemovedAt = union(person.Roles, roles), true, nil
	return person, store.Write(tx, person, "roles", "invited", "removed_at")
}
