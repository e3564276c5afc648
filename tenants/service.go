// Package tenants knows who is calling and what they may do: tenants, people and
// their roles, service accounts, sign-ins, task tokens, quotas and usage. It also keeps
// what a tenant grants its sessions: stored policies and secrets, under the tenant's keys.
package tenants

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Config is what the service needs.
type Config struct {
	DB  *store.DB
	Log *slog.Logger
	// MasterKey wraps each tenant's own key.
	MasterKey seal.Ring
	// URL is where browsers reach the server.
	URL string
	// Guard dials the URLs that tenants supply.
	Guard *addrguard.Guard
	// PlatformIssuers are the operator's. Only they can make an operator.
	PlatformIssuers []PlatformIssuer
	// KeyLifetime is how long an issuer's signing keys are trusted.
	KeyLifetime time.Duration
	// UsagePeriod is the length of one entry of the usage feed.
	UsagePeriod time.Duration
	// Bus and Limiter are this process's own if they are nil.
	Bus     *transient.Bus
	Limiter transient.Limiter
	// RequestsPerMinute bounds each credential on this server, unless it is 0.
	RequestsPerMinute int64
	// BlobDir, Blobs and Retention are for the evidence.
	BlobDir   string
	Blobs     blobs.Store
	Retention time.Duration
}

// Service is the tenant layer.
type Service struct {
	Config
	// Evidence is made here, since it is sealed with the keys that are kept here.
	Evidence *evidence.Log
	// RulesChanged is the session layer's, and tells workers.
	RulesChanged func(*store.Tx, Affected) error
	// MayPromote is the release gates'. It fails if widening a policy so would stop its sessions from starting.
	MayPromote func(tx *store.Tx, name string, before, after *policy.Policy) error
	// Pass is the approval layer's. It fails unless no gate holds a step, or people have approved it.
	Pass func(*store.Tx, *Caller, Step) error

	issuers  issuerSet
	callers  callerCache
	minted   mintCache
	requests transient.Counter
	// keys holds unwrapped tenant keys by tenant.
	keys sync.Map
}

// New returns the service.
func New(config Config) *Service {
	s := &Service{Config: config, RulesChanged: func(*store.Tx, Affected) error { return nil }}
	s.Bus, s.Limiter = cmp.Or(s.Bus, &transient.Bus{}), cmp.Or[transient.Limiter](s.Limiter, &transient.Counter{})
	s.Bus.On(accessTopic, s.callers.invalidate)
	s.Evidence = evidence.New(evidence.Config{DB: s.DB, Log: s.Log, Key: s.Key, Bus: s.Bus, Dir: s.BlobDir, Blobs: s.Blobs, Retention: s.Retention})
	s.issuers.init(config)
	s.minted.transports.Guard = cmp.Or(s.Guard, &addrguard.Guard{})
	return s
}

// Run drops what has expired, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	periodic.Run(ctx, s.Log, "drop expired sign-ins", time.Minute, func(ctx context.Context) error {
		expired := store.Where("expires_at < ?", store.Now())
		return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
			_, errDevices := store.Delete[deviceLogin](tx, expired)
			_, errSignIns := store.Delete[signIn](tx, expired)
			_, errInvitations := store.Delete[invitation](tx, expired)
			_, errGlasses := store.Delete[breakGlass](tx, expired)
			return errors.Join(errGlasses, errDevices, errSignIns, errInvitations)
		})
	})
}

// Read runs a query in the caller's tenant, if they hold the action.
func Read[Result any](ctx context.Context, db *store.DB, caller *Caller, action string, work func(*store.Tx) (Result, error)) (Result, error) {
	if err := caller.Require(action); err != nil {
		return *new(Result), err
	}
	return store.View(ctx, db, caller.Scope(), work)
}

// Names have no underscore, so none can be taken for an ID.
var resourceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9 .-]{0,62}$`)

func checkName(field, name string) error {
	if !resourceName.MatchString(name) {
		return problem.Invalid(field, "%.100q must be 1 to 63 letters, digits, spaces, dots and hyphens", name)
	}
	return nil
}

// CheckLine refuses control characters in text that is shown to people.
func CheckLine(field, text string) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return problem.Invalid(field, "must not contain control characters")
	}
	return nil
}

// findNamed returns the row that a user's ID or name stands for.
func findNamed[Row any](tx *store.Tx, resource, idOrName string, clauses ...store.Clause) (*Row, error) {
	if ids.Valid(idOrName) {
		return store.Find[Row](tx, resource, idOrName, clauses...)
	}
	if resourceName.MatchString(idOrName) {
		if row, err := store.Maybe[Row](tx, append(clauses, store.Where("name = ?", idOrName))...); row != nil || err != nil {
			return row, err
		}
	}
	return nil, problem.NotFound(resource)
}

// remove deletes the row with an ID that a user gave.
func remove[Row any](tx *store.Tx, resource, id string) error {
	if _, err := store.Find[Row](tx, resource, id); err != nil {
		return err
	}
	_, err := store.Delete[Row](tx, store.ByID(id))
	return err
}

func after(seconds int64) time.Time { return store.Now().Add(time.Duration(seconds) * time.Second) }

const day = 24 * 60 * 60 // in seconds
