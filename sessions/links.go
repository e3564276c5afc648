package sessions

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	maxLinks = 100
	// linkRecheck is how long a connection can outlast its link.
	linkRecheck = time.Second
)

// link is known by hashes alone, so the database cannot be used to follow one.
type link struct {
	store.Owned
	ID                   string `gorm:"primaryKey"`
	SessionID            string
	Port                 uint16
	Public               bool
	HostHash, TokenHash  string
	Actor                sdk.Actor `gorm:"serializer:json"`
	CreatedAt, ExpiresAt time.Time
}

// View implements store.Listed.
func (l link) View() (string, sdk.Link) {
	return l.ID, sdk.Link{ID: l.ID, SessionID: l.SessionID, Port: l.Port, Public: l.Public, OwnerID: l.Actor.ID, CreatedAt: l.CreatedAt, ExpiresAt: l.ExpiresAt}
}

func unexpired() store.Clause { return store.Where("expires_at > ?", store.Now()) }

// CreateLink gives a port an origin of its own. Its name and its token are returned only here.
func (s *Service) CreateLink(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.LinkRequest) (*sdk.Link, error) {
	row, err := s.find(ctx, caller, sdk.ActionPortsOpen, sessionID)
	if err != nil {
		return nil, err
	} else if s.LinkDomain == "" {
		return nil, problem.New(sdk.CodeConflict, "the operator has set no ports.domain, so there are no links; `bulkhead port-forward` works without")
	}
	label, token, ttl := strings.ToLower(rand.Text()), ids.Secret(tenants.LinkPrefix), seconds(cmp.Or(request.TTLSeconds, 3600))
	fresh := &link{
		ID: ids.New("lnk"), SessionID: row.ID, Port: request.Port, Public: request.Public, HostHash: ids.Hash(label), TokenHash: ids.Hash(token),
		Actor: *caller.Actor(), CreatedAt: store.Now(), ExpiresAt: store.Now().Add(ttl),
	}
	err = s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		errLock := tenants.LockActive(tx)
		row, err := store.Get[session](tx, store.ByID(row.ID))
		if err := cmp.Or(errLock, err); err != nil {
			return err
		} else if err := row.requireRunning(); err != nil && row.State != sdk.StatePaused {
			return err
		}
		if err := cmp.Or(row.checkPort(tx, fresh.Port, fresh.Public), store.RequireRoom[link](tx, "links to one session", maxLinks, inSession(row.ID), unexpired())); err != nil {
			return err
		}
		kind := map[bool]string{true: "public", false: "private"}[fresh.Public]
		if err := s.passApart(tx, caller, row, portStep(fresh.Port, fmt.Sprintf("open a %s link to port %d of %s for %s", kind, fresh.Port, row.ID, ttl))); err != nil {
			return err
		}
		return cmp.Or(store.Insert(tx, fresh), s.Evidence.Append(tx, row.deed(caller, "link.create", store.ItemOf(fresh))))
	})
	if err != nil {
		return nil, err
	}
	shown := store.ItemOf(fresh)
	origin, err := url.Parse(s.Tenants.URL)
	if err != nil {
		return nil, err
	}
	shown.Origin = origin.Scheme + "://" + strings.TrimSuffix(net.JoinHostPort(label+"."+s.LinkDomain, origin.Port()), ":")
	if shown.URL = shown.Origin + "/"; !fresh.Public {
		shown.Token, shown.URL = token, shown.URL+"?"+sdk.LinkTokenParameter+"="+token
	}
	return shown, nil
}

// ListLinks returns a page of a session's open links.
func (s *Service) ListLinks(ctx context.Context, caller *tenants.Caller, sessionID string, paging store.Paging) (*sdk.Page[sdk.Link], error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsRead, sessionID)
	if err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*sdk.Page[sdk.Link], error) {
		return store.Page[link](tx, paging, inSession(row.ID), unexpired(), store.If(!row.live(), store.Where("FALSE")))
	})
}

// DeleteLink closes a link.
func (s *Service) DeleteLink(ctx context.Context, caller *tenants.Caller, id string) error {
	if err := caller.Require(sdk.ActionPortsOpen); err != nil {
		return err
	}
	return s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		found, err := store.Find[link](tx, "link", id)
		if err != nil {
			return err
		}
		row, err := store.Find[session](tx, "link", found.SessionID, visibleTo(caller)...)
		if err != nil {
			return err
		}
		s.Evidence.Note(tx, row.deed(caller, "link.delete", store.ItemOf(found)))
		_, err = store.Delete[link](tx, store.ByID(id))
		return err
	})
}

func (s *Service) removeOldLinks(ctx context.Context) error {
	return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		_, err := store.Delete[link](tx, store.Where("expires_at <= ?", store.Now()))
		return err
	})
}

// Visit is a link that is open to whoever has come to it.
type Visit struct {
	sdk.Link
	service *Service
	row     *session
	// maker answers for what comes through it.
	maker    *tenants.Caller
	hostHash string
}

// FindLink takes the first label of a host, and any token. A link lasts only while its maker could make it.
func (s *Service) FindLink(ctx context.Context, label, token string) (*Visit, error) {
	visit := &Visit{service: s, hostHash: ids.Hash(label)}
	found, err := visit.load(ctx)
	if err == nil && !found.Public && subtle.ConstantTimeCompare([]byte(ids.Hash(token)), []byte(found.TokenHash)) == 0 {
		err = problem.New(sdk.CodeUnauthenticated, "the link is private; open its whole URL, or send its token in the header %s", sdk.LinkTokenHeader)
	}
	return visit, err
}

func (v *Visit) load(ctx context.Context) (*link, error) {
	closed := problem.New(sdk.CodeNotFound, "there is no such link, or it has expired or been closed")
	return store.View(ctx, v.service.DB, store.Platform, func(tx *store.Tx) (*link, error) {
		found, err := store.Maybe[link](tx, store.Where("host_hash = ?", v.hostHash), unexpired())
		if found == nil {
			return nil, cmp.Or(err, error(closed))
		}
		tx, v.Link = tx.Within(found.TenantID), *store.ItemOf(found)
		if v.row, err = store.Maybe[session](tx, store.ByID(found.SessionID), isLive); v.row == nil {
			return nil, cmp.Or(err, error(closed))
		} else if v.maker, err = tenants.RequireStill(tx, found.Actor, sdk.ActionPortsOpen); errors.As(err, new(*sdk.Problem)) {
			return nil, closed
		}
		return found, err
	})
}

// Payer is whose quotas a request counts against.
func (v *Visit) Payer() *tenants.Caller { return v.maker.Through(v.ID) }

// Request records a request, and returns the way to the port. The context ends when the link does.
func (v *Visit) Request(ctx context.Context, method, path, from string) (context.Context, *Port, error) {
	s := v.service
	box, err := s.wakeAndReach(ctx, v.maker, v.row)
	if err != nil {
		return nil, nil, err
	}
	open := &Port{box: box, actor: &sdk.Actor{ID: v.ID, Kind: "link", Name: v.maker.Name}, detail: portDetail{
		Port: v.Port, Via: "link", LinkID: v.ID, Public: v.Public, Method: text.Clip(method, 32), Path: text.Clip(path, 1024), From: from,
	}}
	draft := box.draft("port.request", sdk.OutcomeAllowed, open.detail)
	draft.Actor = open.actor
	if err := s.Evidence.Record(ctx, box.TenantID, draft); err != nil {
		return nil, nil, err
	}
	watched, cancel := context.WithCancelCause(ctx)
	go func(again Visit) {
		for periodic.Sleep(watched, linkRecheck) == nil {
			if _, err := again.load(watched); err != nil {
				cancel(err)
			}
		}
	}(*v)
	return watched, open, nil
}
