package e2b

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const trafficHeader = "E2b-Traffic-Access-Token"

// accessToken returns the caller's token for a sandbox, which stays the same for as long as it works.
// Each credential has its own, so that nobody is handed what another was granted.
func (c call) accessToken(sessionID string) (token string, _ error) {
	held := note{Kind: noteToken, ID: sessionID + "/" + c.caller.ID + "/" + c.caller.Actor().Credential, SessionID: sessionID}
	done, err := c.turns.Take(c.ctx, held.ID, 1)
	if err != nil {
		return "", err
	}
	defer done()
	if found, err := c.recall(held.Kind, held.ID, &token); err != nil || (found && c.works(c.ctx, token)) {
		return token, err
	}
	if err := c.makeRoomForToken(sessionID); err != nil {
		return "", err
	}
	minted, err := c.sessions.MintLasting(c.ctx, c.caller, sessionID)
	if err != nil {
		return "", err
	}
	return minted.Token, c.remember(held, minted.Token)
}

// maxHolders bounds the credentials that have a token for one sandbox. Task tokens, which can mint more of themselves, get half.
const maxHolders = 16

// makeRoomForToken forgets the tokens that no longer work.
func (c call) makeRoomForToken(sessionID string) error {
	held, err := store.View(c.ctx, c.Tenants.DB, c.caller.Scope(), func(tx *store.Tx) ([]holder, error) { return c.holders(tx, sessionID) })
	working := 0
	for _, h := range held {
		if c.works(c.ctx, h.token) {
			working++
		} else {
			err = cmp.Or(err, c.forget(noteToken, h.noteID))
		}
	}
	if working >= maxHolders || (c.caller.TaskID != "" && working >= maxHolders/2) {
		return problem.New(sdk.CodeConflict, "%d credentials are connected to this sandbox already; revoke one", working)
	}
	return err
}

func (d *Door) works(ctx context.Context, token string) bool {
	_, err := d.Tenants.Authenticate(ctx, tenants.Credential{Token: token})
	return err == nil
}

// trafficToken opens ports, and the calls on contexts, to which clients send no other token. It has the shape of a link's, by which it is kept out of the sandbox.
func trafficToken(accessToken string) string {
	return tenants.LinkPrefix + "_" + ids.Hash("traffic " + accessToken)[:40]
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// maxSearched bounds the work for a request that has shown no credential yet.
const maxSearched = 2000

// holder is a sandbox's token, as found for such a request.
type holder struct{ tenantID, sessionID, noteID, token string }

// holders returns the tokens of one sandbox, or with "" the newest of all. Tenants take turns, so that none crowds another out.
func (d *Door) holders(tx *store.Tx, sessionID string) (all []holder, _ error) {
	notes, err := store.List[note](tx, store.Where("kind = ?", noteToken), store.If(sessionID != "", store.Where("session_id = ?", sessionID)),
		store.OrderBy("ROW_NUMBER() OVER (PARTITION BY tenant_id ORDER BY session_id DESC)"), store.Limit(maxSearched))
	for _, n := range notes {
		found := holder{tenantID: n.TenantID, sessionID: n.SessionID, noteID: n.ID}
		if d.open(tx.Within(n.TenantID), n.label(), n.Sealed, &found.token) == nil {
			all = append(all, found)
		}
	}
	return all, err
}

// findToken returns the newest working token that fits: of one sandbox, or with "" of any. It is zero if none does.
func (d *Door) findToken(ctx context.Context, sessionID string, fits func(token string) bool) (holder, error) {
	if sessionID != "" && !ids.Valid(sessionID) {
		return holder{}, nil
	}
	done, err := d.turns.Take(ctx, "search "+sessionID, 2)
	if err != nil {
		return holder{}, err
	}
	defer done()
	all, err := store.View(ctx, d.Tenants.DB, store.Platform, func(tx *store.Tx) ([]holder, error) { return d.holders(tx, sessionID) })
	if i := slices.IndexFunc(all, func(h holder) bool { return fits(h.token) && d.works(ctx, h.token) }); i >= 0 {
		return all[i], nil
	}
	return holder{}, err
}

func (d *Door) findByTraffic(r *http.Request, sessionID string) (holder, error) {
	return d.findToken(r.Context(), sessionID, func(token string) bool { return same(trafficToken(token), r.Header.Get(trafficHeader)) })
}

// findBySignature checks a signed URL, which need not name its sandbox.
func (d *Door) findBySignature(r *http.Request, sessionID string) (holder, error) {
	query, operation, suffix := r.URL.Query(), "read", ""
	if r.Method == http.MethodPost {
		operation = "write"
	}
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if suffix = ":" + strconv.FormatInt(expiry, 10); err != nil || time.Now().Unix() > expiry {
			return holder{}, problem.New(sdk.CodeUnauthenticated, "signature is already expired")
		}
	}
	// A colon in the user would let one signature be read as another path's.
	if user := query.Get("username"); strings.Contains(user, ":") || len(query.Get("path")+user) > 8192 {
		return holder{}, problem.Invalid("username", "it has a colon, or it and the path are too long")
	}
	signed := query.Get("path") + ":" + operation + ":" + query.Get("username") + ":"
	found, err := d.findToken(r.Context(), sessionID, func(token string) bool {
		sum := sha256.Sum256([]byte(signed + token + suffix))
		return same("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]), query.Get("signature"))
	})
	if found.token == "" && err == nil {
		err = problem.New(sdk.CodeUnauthenticated, "invalid signature, or its sandbox has ended")
	}
	return found, err
}
