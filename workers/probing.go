package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/canary"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

// canaryAfterlife is how long a run can still ask what a session's canaries saw.
const canaryAfterlife = time.Minute

// describeSetup comes after the runtime is open.
func (w *worker) describeSetup(ctx context.Context) (setup wire.Setup, err error) {
	features, err := w.runtime.CPUFeatures(ctx)
	sum := func(paths ...string) string {
		digester := digest.Canonical.Digester()
		for _, path := range paths {
			program, errOpen := os.Open(path)
			_, failed := io.Copy(digester.Hash(), program)
			err = cmp.Or(err, errOpen, failed, program.Close())
		}
		return digester.Digest().String()
	}
	runsc := w.Layout.Runtime.Runsc()
	companions, _ := filepath.Glob(filepath.Join(filepath.Dir(runsc), "gvisor-bin", "*"))
	setup = wire.Setup{
		GVisor: w.gVisor, GVisorDigest: sum(append(companions, runsc)...), GuestDigest: sum(w.Layout.Runtime.Guest()),
		Bulkhead: version.Version, Flags: w.runtime.FlagShapes(), Openings: w.Gateway.Guard.OpeningsByTenant(),
		CPUFeatures: features, Base: w.images.Base.Config,
	}
	if proxy := w.Gateway.Proxy; proxy != nil {
		setup.Proxy = digest.FromString(fmt.Sprint(proxy.Scheme, proxy.Host, w.Gateway.NoProxy)).String()
	}
	return setup, err
}

// guardRunsc takes no more sessions once an upgrade has replaced gVisor, since their evidence would name the old one.
func (w *worker) guardRunsc(described os.FileInfo) error {
	if found, err := os.Stat(w.Layout.Runtime.Runsc()); err == nil && os.SameFile(found, described) && found.ModTime().Equal(described.ModTime()) {
		return nil
	}
	if !w.outdated.Swap(true) {
		w.requestSync()
		w.warm.Wake()
	}
	return errors.New("gVisor has been replaced on disk; drain this worker and restart it")
}

// canaryGuard returns what a canaried session's gateway dials through, or nil for any other. It needs the sandbox's network.
func (s *session) canaryGuard() (*addrguard.Guard, error) {
	w, id := s.worker, s.ref.SessionID
	if !s.spec.Canaried {
		return nil, nil
	} else if known, ok := w.canaries.Load(s.ref); ok {
		return known.(*canary.Set).Guard(w.Gateway.Guard), nil
	}
	server, errServer := url.Parse(w.ServerURLs[0])
	set, err := canary.New(s.canaryDir(), cmp.Or(server, &url.URL{}).Hostname())
	if err := cmp.Or(errServer, err); err != nil {
		return nil, err
	}
	// A resumed session has a new sandbox, and so new canaries. A run asks for the latest.
	w.canaries.Store(s.ref, set)
	w.canaries.Store(id, set)
	gateway := func(work func() error) error { return w.runtime.InGateway(s.sandboxID(), work) }
	return set.Guard(w.Gateway.Guard), cmp.Or(gateway(func() error { return sandbox.RouteLocally(wire.CanaryAddress) }), set.Listen(gateway))
}

func (s *session) canaryDir() string {
	return filepath.Join(s.worker.Layout.Run, s.ref.SessionID+".canary")
}

func (s *session) closeCanaries() {
	if set, ok := s.worker.canaries.Load(s.ref); ok {
		set.(*canary.Set).Close()
		time.AfterFunc(canaryAfterlife, func() {
			s.worker.canaries.Delete(s.ref)
			s.worker.canaries.CompareAndDelete(s.ref.SessionID, set)
		})
	} else if s.spec.Canaried {
		_ = os.RemoveAll(s.canaryDir()) // an earlier worker's
	}
}

func (w *worker) serveCanaries(r *http.Request, call wire.ProbeCall) (wire.Canaries, error) {
	set, ok := w.canaries.Load(call.SessionID)
	if !ok {
		return wire.Canaries{}, wire.Errorf(wire.CodeUnavailable, "the session has no canaries")
	}
	return set.(*canary.Set).Look(r.Context(), call.From), nil
}

func (w *worker) serveInspection(r *http.Request, call wire.ProbeCall) (seen wire.Inspection, err error) {
	for _, id := range w.namesOf(call.SessionID) {
		if seen, err = w.runtime.Inspect(r.Context(), sandbox.Name{TenantID: call.TenantID, ID: id}); err != nil || len(seen.Parts)+len(seen.Programs) > 0 {
			break
		}
	}
	for _, s := range w.allSessions() {
		if err == nil && call.Image && s.ref.SessionID == call.SessionID {
			seen.Image, err = w.images.Rehash(r.Context(), s.spec.TenantID, s.spec.Image)
		}
	}
	return seen, err
}
