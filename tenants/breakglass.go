package tenants

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	// GlassLifetime is how long a break-glass sign-in lasts.
	GlassLifetime = time.Hour
	glassLabel    = "break-glass"
)

// Glass is a sign-in that needs no identity provider, only the master key.
type Glass struct {
	ID     string `json:"id"`
	By     string `json:"by"`
	Reason string `json:"reason"`
	// Tenant is where it can watch, kill and lift. With none, it is an operator's.
	Tenant    string    `json:"tenant,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`
}

type breakGlass struct {
	ID        string
	Ended     bool
	ExpiresAt time.Time
}

// MintGlass returns the credential. It is recorded at its first use, and does not work unless it can be.
func MintGlass(masterKey seal.Ring, glass Glass) string {
	glass.ID, glass.ExpiresAt = ids.New("brk"), store.Now().Add(GlassLifetime)
	encoded, _ := json.Marshal(glass)
	return glassPrefix + "_" + base64.RawURLEncoding.EncodeToString(masterKey.Derive(glassLabel).Seal(glassLabel, encoded))
}

func (s *Service) authenticateGlass(ctx context.Context, credential Credential) (*Caller, error) {
	var glass Glass
	sealed, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(credential.Token, glassPrefix+"_"))
	if encoded, _ := s.MasterKey.Derive(glassLabel).Open(glassLabel, sealed); json.Unmarshal(encoded, &glass) != nil {
		return nil, unauthenticated("the break-glass sign-in was not minted with this server's key")
	} else if err := checkExpiry("break-glass sign-in", glass.ExpiresAt); err != nil {
		return nil, err
	}
	caller := &Caller{glassID: glass.ID, source: source{ID: glass.ID}, Me: sdk.Me{
		Kind: sdk.KindBreakGlass, ID: glass.ID, Name: "BREAK-GLASS by " + glass.By, Operator: glass.Tenant == "", ExpiresAt: glass.ExpiresAt,
	}}
	row, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*breakGlass, error) {
		if caller.Operator {
			caller.refusal = forbidden("this break-glass sign-in is an operator's; mint one with --tenant")
		} else if home, err := findNamed[tenant](tx, "tenant", glass.Tenant); err != nil {
			return nil, err
		} else {
			caller.Actions = slices.Concat(watcherActions, []string{sdk.ActionKillsLift, sdk.ActionAccessRead})
			if err := caller.enter(tx.Within(home.ID), credential.Tenant); err != nil {
				return nil, err
			}
		}
		return store.Maybe[breakGlass](tx, store.ByID(glass.ID))
	})
	if err == nil && row == nil {
		err = s.announceGlass(ctx, caller, glass)
	} else if err == nil && row.Ended {
		err = unauthenticated("the break-glass sign-in has been ended")
	}
	return caller, err
}

// announceGlass tells every tenant that the sign-in can reach.
func (s *Service) announceGlass(ctx context.Context, caller *Caller, glass Glass) error {
	err := s.DB.Update(store.Urgent(ctx), store.Platform, func(tx *store.Tx) error {
		reached, err := []string{caller.TenantID}, store.Insert(tx, &breakGlass{ID: glass.ID, ExpiresAt: glass.ExpiresAt})
		if err == nil && caller.Operator {
			reached, err = All(tx)
		}
		for _, tenantID := range reached {
			if err == nil {
				err = s.Evidence.Append(tx.Within(tenantID), caller.Deed("person.break_glass", glass))
			}
		}
		tx.OnCommit(func() {
			s.Log.Error("BREAK-GLASS sign-in", "by", glass.By, "reason", glass.Reason, "tenant", cmp.Or(glass.Tenant, "all"))
		})
		return err
	})
	if errors.Is(err, store.ErrDuplicate) { // two first uses at once
		return nil
	}
	return err
}

func (s *Service) endGlass(ctx context.Context, caller *Caller) error {
	return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		s.accessChanged(tx)
		_, err := store.Change[breakGlass](tx, store.Set{"ended": true}, store.ByID(caller.glassID))
		return err
	})
}
