package e2b

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	volumeTokenLife = 24 * time.Hour
	// mountPoint is where a volume is while its content is reached.
	mountPoint = "/volume"
)

func (d *Door) volumeRoutes() {
	route(d, "POST /volumes", http.StatusCreated, func(c call, asked struct{ Name string }) (any, error) {
		return c.withToken(c.sessions.CreateVolume(c.ctx, c.caller, sdk.VolumeRequest{Name: asked.Name}, ""))
	})
	route(d, "GET /volumes/{volume}", http.StatusOK, func(c call, _ none) (any, error) {
		return c.withToken(c.sessions.GetVolume(c.ctx, c.caller, c.r.PathValue("volume")))
	})
	route(d, "DELETE /volumes/{volume}", http.StatusNoContent, func(c call, _ none) (any, error) {
		return nil, c.sessions.DeleteVolume(c.ctx, c.caller, c.r.PathValue("volume"))
	})
	route(d, "GET /volumes", http.StatusOK, func(c call, _ none) (any, error) {
		all, err := gather(func(paging store.Paging) (*sdk.Page[sdk.Volume], error) {
			return c.sessions.ListVolumes(c.ctx, c.caller, paging)
		})
		if err != nil {
			return nil, err
		}
		return showAll(all, func(v sdk.Volume) (map[string]string, error) {
			return map[string]string{"volumeID": v.ID, "name": v.Name}, nil
		})
	})
	for pattern, serve := range map[string]func(mounted) (any, error){
		"GET /file": mounted.read, "PUT /file": mounted.write, "GET /dir": mounted.listEntries, "POST /dir": mounted.makeDirectory,
		"GET /path": mounted.stat, "PATCH /path": mounted.change, "DELETE /path": mounted.remove,
	} {
		d.handle(strings.Replace(pattern, " ", " /volumecontent/{volume}", 1), func(r *http.Request) (string, error) {
			ticket, err := door.BearerToken(r)
			if err != nil {
				return "", err
			}
			return d.redeemTicket(r.Context(), "volume "+r.PathValue("volume"), ticket)
		}, func(c call) error { return c.mount(serve) })
	}
}

func (c call) withToken(volume *sdk.Volume, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	token, err := c.issueTicket("volume "+volume.ID, volumeTokenLife)
	return map[string]string{"volumeID": volume.ID, "name": volume.Name, "token": token}, err
}

// mounted is a call on a path in a volume.
type mounted struct {
	call
	ref sessions.FileRef
}

// mount gives the volume to a session with no egress, for one call. So the policy, the gates and
// the marks apply to its content, and the server never unpacks what a workload has written.
func (c call) mount(serve func(mounted) (any, error)) error {
	volume, err := c.sessions.GetVolume(c.ctx, c.caller, c.r.PathValue("volume"))
	if err != nil {
		return err
	}
	reads := c.r.Method == http.MethodGet
	done, err := c.turns.Take(c.ctx, fmt.Sprint(volume.ID, reads), map[bool]int{true: 4, false: 1}[reads])
	if err != nil {
		return err
	}
	defer done()
	session, err := c.sessions.Create(c.ctx, c.caller, sdk.SessionRequest{
		Policy: c.policyName(), Narrow: egress{bounded: true}.narrowing(), Customer: volume.Customer, IdleTimeoutSeconds: 120,
		Labels: map[string]string{"bulkhead/purpose": "volume-content"}, Volumes: []sdk.Attachment{{Name: volume.Name, Path: mountPoint, ReadOnly: reads}},
	}, "")
	if err != nil {
		return err
	}
	defer c.abandon(session.ID)
	c.sessionID = session.ID
	m := mounted{c, sessions.FileRef{SessionID: session.ID, Path: path.Join(mountPoint, path.Join("/", c.r.URL.Query().Get("path")))}}
	if session.Sandbox.Root && (reads || c.r.Method == http.MethodDelete) {
		m.ref.User = "0"
	}
	reply, err := serve(m)
	if err == nil && !reads {
		_, err = c.sessions.SaveVolumes(c.ctx, c.caller, session.ID)
	}
	if err == nil && reply != nil {
		door.WriteJSON(c.w, http.StatusOK, reply)
	} else if err == nil && !reads {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
