package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const killRoute = "DELETE /sandboxes/{sandbox}"

func (d *Door) sandboxRoutes() {
	for _, version := range []string{"", "/v2"} {
		route(d, "POST "+version+"/sandboxes", http.StatusCreated, call.create)
		route(d, "GET "+version+"/sandboxes", http.StatusOK, call.list)
		route(d, "POST "+version+"/sandboxes/{sandbox}/connect", http.StatusOK, call.connect)
	}
	route(d, "GET /sandboxes/{sandbox}", http.StatusOK, call.get)
	route(d, killRoute, http.StatusNoContent, call.kill)
	route(d, "POST /sandboxes/{sandbox}/timeout", http.StatusNoContent, call.setTimeout)
	route(d, "POST /sandboxes/{sandbox}/pause", http.StatusNoContent, call.pause)
	route(d, "POST /sandboxes/{sandbox}/fork", http.StatusCreated, call.fork)
	route(d, "PUT /sandboxes/{sandbox}/network", http.StatusNoContent, call.updateNetwork)
	route(d, "GET /sandboxes/{sandbox}/metrics", http.StatusOK, call.metrics)
	route(d, "GET /sandboxes/{sandbox}/logs", http.StatusOK, call.logs)
	route(d, "POST /sandboxes/{sandbox}/snapshots", http.StatusCreated, call.createSnapshot)
	route(d, "GET /snapshots", http.StatusOK, call.listSnapshots)
}

func (c call) liveSession() (*sdk.Session, error) {
	session, err := c.sessions.Get(c.ctx, c.caller, c.sessionID)
	if err == nil && session.EndedAt != nil {
		err = problem.New(sdk.CodeSessionEnded, "the sandbox has ended: %s", session.EndReason)
	} else if err == nil && session.State == sdk.StateQuarantined {
		err = problem.New(sdk.CodeSessionQuarantined, "the sandbox is quarantined until a person lifts its kill")
	}
	return session, err
}

func (c call) kill(none) (any, error) {
	if _, err := c.liveSession(); err != nil {
		return nil, err
	}
	return nil, c.sessions.Delete(c.ctx, c.caller, c.sessionID)
}

// connect never shortens a sandbox's life.
func (c call) connect(asked struct {
	Timeout *int64
	Memory  *bool
}) (any, error) {
	timeout, errTimeout := timeoutOf(asked.Timeout)
	session, err := c.liveSession()
	switch err = cmp.Or(errTimeout, err); {
	case err != nil:
	case session.OwnerID != c.caller.ID:
		err = problem.New(sdk.CodeForbidden, "only the service account that made a sandbox can connect to it")
	case session.State == sdk.StatePaused && is(asked.Memory, false):
		err = unsupported("memory", "pause without memory in place of resuming without it")
	case session.State == sdk.StatePaused || session.PausedAt != nil:
		session, err = c.sessions.Resume(c.ctx, c.caller, c.sessionID, sdk.ResumeRequest{TimeoutSeconds: timeout})
	case time.Until(session.ExpiresAt) < time.Duration(timeout)*time.Second:
		session, err = c.sessions.Extend(c.ctx, c.caller, c.sessionID, time.Duration(timeout)*time.Second)
	}
	if err != nil {
		return nil, err
	}
	return c.showSandbox(session)
}

func (c call) setTimeout(asked struct{ Timeout int64 }) (any, error) {
	timeout, err := timeoutOf(&asked.Timeout)
	if err == nil {
		_, err = c.sessions.SetTimeout(c.ctx, c.caller, c.sessionID, time.Duration(timeout)*time.Second)
	}
	return nil, err
}

func (c call) pause(asked struct{ Memory *bool }) (any, error) {
	session, err := c.liveSession()
	if err == nil && session.State == sdk.StatePaused {
		return nil, problem.New(sdk.CodeSessionPaused, "the sandbox is paused already")
	} else if err == nil {
		_, err = c.sessions.Pause(c.ctx, c.caller, c.sessionID, sdk.PauseRequest{DiskOnly: is(asked.Memory, false)})
	}
	// Clients take any 409 to mean that it is paused.
	if failure, failed := errors.AsType[*sdk.Problem](err); failed && failure.Code == sdk.CodeConflict {
		err = problem.New(sdk.CodeInvalidRequest, "%s", failure.Detail)
	}
	return nil, err
}

type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func showSnapshot(s sdk.Snapshot) snapshot {
	return snapshot{s.ID, append([]string{}, strings.Fields(s.Name)...)}
}

func (c call) createSnapshot(asked struct{ Name string }) (any, error) {
	session, err := c.liveSession()
	if err != nil {
		return nil, err
	} else if len(session.Volumes) > 0 {
		return nil, unsupported("volumeMounts", "a snapshot would copy the sandbox's volumes, so take it of one that has none")
	}
	made, err := c.sessions.CreateSnapshot(c.ctx, c.caller, c.sessionID, sdk.SnapshotRequest{Name: asked.Name}, "")
	if err != nil {
		return nil, err
	}
	return showSnapshot(*made), nil
}

func (c call) listSnapshots(none) (any, error) {
	query := c.r.URL.Query()
	of, shown := sessionID(query.Get("sandboxID")), []snapshot{}
	if name := query.Get("name"); name != "" {
		found, err := c.sessions.GetSnapshot(c.ctx, c.caller, name)
		if sdk.HasCode(err, sdk.CodeNotFound) || (err == nil && cmp.Or(of, found.SessionID) != found.SessionID) {
			return shown, nil
		} else if err != nil {
			return nil, err
		}
		return append(shown, showSnapshot(*found)), nil
	}
	return paged(c, func(paging store.Paging) (*sdk.Page[sdk.Snapshot], error) {
		return c.sessions.ListSnapshots(c.ctx, c.caller, of, paging)
	}, func(s sdk.Snapshot) (snapshot, error) { return showSnapshot(s), nil })
}
