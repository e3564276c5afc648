package tenants

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type member struct {
	store.Owned
	ID              string `gorm:"primaryKey"`
	Issuer, Subject string
	Name            string
	Roles           []string `gorm:"serializer:json"`
	Groups          []string `gorm:"serializer:json;column:approver_groups"`
	// MappedRoles is what the rules last gave. A request uses its own token's; task
	// tokens, which have no claims, use these until they are as old as a sign-in.
	MappedRoles []string `gorm:"serializer:json"`
	MappedAt    time.Time
	// Invited is set if the person chose to join, which a rule does not ask of them.
	Invited   bool
	CreatedAt time.Time
	// The row stays after a removal, so that a rule cannot let the person back in.
	RemovedAt *time.Time
}

var notRemoved = store.Where("removed_at IS NULL")

func personID(issuer, subject string) string { return ids.Derive("per", issuer, subject) }

func newMember(issuer, subject, name string) *member {
	return &member{ID: personID(issuer, subject), Issuer: issuer, Subject: subject, Name: name}
}

// View implements store.Listed.
func (m member) View() (string, sdk.Member) {
	return m.ID, sdk.Member{
		ID: m.ID, TenantID: m.TenantID, Issuer: m.Issuer, Subject: m.Subject, Name: m.Name,
		Roles: append([]string{}, m.Roles...), MappedRoles: append([]string{}, m.MappedRoles...),
		Groups: m.Groups, CreatedAt: m.CreatedAt, RemovedAt: m.RemovedAt,
	}
}

// identify fills in what a person or a service account may do now.
func identify(tx *store.Tx, identityID string, caller *Caller) error {
	gone := unauthenticated("the credential's owner was removed")
	if strings.HasPrefix(identityID, accountPrefix) {
		account, err := store.Maybe[serviceAccount](tx, store.ByID(identityID))
		if account == nil {
			return cmp.Or(err, gone)
		}
		return account.actAs(tx, caller)
	}
	person, err := store.Maybe[member](tx, store.ByID(identityID), notRemoved)
	if person == nil {
		return cmp.Or(err, gone)
	}
	if time.Since(person.MappedAt) > SignInLifetime {
		person.MappedRoles = nil
	}
	caller.ID, caller.Name, caller.Actions = person.ID, person.Name, actionsOf(union(person.Roles, person.MappedRoles))
	return nil
}

// CurrentActions returns what a member or a service account may do now.
func CurrentActions(tx *store.Tx, identityID string) ([]string, error) {
	var current Caller
	err := identify(tx, identityID, &current)
	return current.Actions, err
}

// ListMembers returns a page of the tenant's people.
func (s *Service) ListMembers(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Member], error) {
	return Read(ctx, s.DB, caller, sdk.ActionAccessRead, func(tx *store.Tx) (*sdk.Page[sdk.Member], error) {
		return store.Page[member](tx, paging)
	})
}

// SetRoles replaces the roles that a member was granted here.
func (s *Service) SetRoles(ctx context.Context, caller *Caller, id string, roles []string) (*sdk.Member, error) {
	change := Change{Type: "member.change", Request: roles, Narrows: new(false)}
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, change, func(tx *store.Tx) (*sdk.Member, error) {
		if was, err := store.Find[member](tx, "member", id); err == nil {
			*change.Narrows = within(roles, was.Roles)
		}
		return store.Show(changeMember(tx, caller, id, roles, nil))
	})
}

// SetGroups replaces the groups of approvers that a member was put in here.
func (s *Service) SetGroups(ctx context.Context, caller *Caller, id string, change sdk.GroupChange) (*sdk.Member, error) {
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: "member.change", Request: change}, func(tx *store.Tx) (*sdk.Member, error) {
		person, err := store.Find[member](tx, "member", id, notRemoved)
		for _, group := range change.Groups {
			err = cmp.Or(err, checkGroup("groups", group))
		}
		if err != nil {
			return nil, err
		}
		person.Groups = change.Groups
		return store.Show(person, store.Write(tx, person, "approver_groups"))
	})
}

// RemoveMember shuts a person out, with all that they own.
func (s *Service) RemoveMember(ctx context.Context, caller *Caller, id string) error {
	return s.revoke(ctx, caller, "member.remove", id, func(tx *store.Tx) error {
		// Sessions are locked before tokens, as when a session ends.
		_, err := changeMember(tx, caller, id, nil, new(store.Now()))
		if err := cmp.Or(err, s.RulesChanged(tx, Affected{})); err != nil {
			return err
		}
		// They may know these secrets, which would otherwise work again once the
		// accounts have a new owner, or they are invited back.
		accounts, err := accountsOf(tx, id)
		identities := []string{id}
		for _, account := range accounts {
			identities = append(identities, account.ID)
		}
		_, errKeys := store.Delete[apiKey](tx, store.Where("account_id IN ?", identities))
		_, errTokens := store.Delete[taskToken](tx, store.Where("identity_id IN ?", identities))
		return cmp.Or(err, errKeys, errTokens)
	})
}

func changeMember(tx *store.Tx, caller *Caller, id string, roles []string, removedAt *time.Time) (*member, error) {
	person, err := store.Find[member](tx, "member", id, notRemoved)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(roles, sdk.RoleOwner) {
		// This way a tenant always keeps an owner.
		if id == caller.ID {
			return nil, problem.New(sdk.CodeConflict, "you cannot take away your own ownership; another owner can")
		}
		// An open invitation would be a way back in.
		if _, err := store.Delete[invitation](tx, store.Where("created_by = ?", id)); err != nil {
			return nil, err
		}
	}
	if person.Roles, person.RemovedAt = roles, removedAt; removedAt != nil {
		person.MappedRoles, person.Groups = nil, nil
	}
	return person, store.Write(tx, person, "roles", "approver_groups", "mapped_roles", "removed_at")
}
