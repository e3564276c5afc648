package guest

import (
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// codeContext runs cells one after another in a kernel, which it starts when a cell needs one.
type codeContext struct {
	wire.CodeContext
	mu     sync.Mutex
	kernel *kernel
	// last is closed once every cell so far has finished.
	last <-chan struct{}
}

type contextTable struct {
	mu   sync.Mutex
	byID map[string]*codeContext
}

// describeContext checks a context's account and directory.
func (a *agent) describeContext(wanted wire.CodeContext) (*codeContext, error) {
	who, err := a.account(wanted.User)
	if err == nil {
		wanted.Cwd, err = a.resolveCwd(wanted.Cwd, who)
	}
	return &codeContext{CodeContext: wanted}, err
}

func (t *contextTable) addLocked(c *codeContext) {
	if t.byID == nil {
		t.byID = map[string]*codeContext{}
	}
	t.byID[c.ID] = c
}

func (a *agent) findContext(id string) (_ *codeContext, err error) {
	a.contexts.mu.Lock()
	defer a.contexts.mu.Unlock()
	c := a.contexts.byID[id]
	if _, isDefault := languages[id]; c == nil && !isDefault {
		return nil, wire.Errorf(wire.CodeContextNotFound, "no such context; a sandbox that starts without its memory has only the default ones")
	} else if c == nil {
		if c, err = a.describeContext(wire.CodeContext{ID: id, Language: id}); err != nil {
			return nil, err
		}
		a.contexts.addLocked(c)
	}
	return c, nil
}

func (a *agent) createContext(w *wire.Response, r *http.Request) error {
	var wanted wire.CodeContext
	if err := wire.Decode(r.Body, &wanted); err != nil {
		return err
	}
	c, err := a.describeContext(wanted)
	if err != nil {
		return err
	}
	a.contexts.mu.Lock()
	defer a.contexts.mu.Unlock()
	made := slices.DeleteFunc(slices.Collect(maps.Values(a.contexts.byID)), func(c *codeContext) bool { return c.ID == c.Language })
	if earlier := a.contexts.byID[c.ID]; earlier != nil {
		return w.JSON(earlier.CodeContext)
	} else if len(made) >= wire.MaxContexts {
		return wire.Errorf(wire.CodeSandboxBusy, "a sandbox has at most %d contexts; delete one", wire.MaxContexts)
	}
	a.contexts.addLocked(c)
	return w.JSON(c.CodeContext)
}

func (a *agent) listContexts(w *wire.Response, _ *http.Request) error {
	a.contexts.mu.Lock()
	defer a.contexts.mu.Unlock()
	all := []wire.CodeContext{}
	for _, id := range slices.Sorted(maps.Keys(a.contexts.byID)) {
		all = append(all, a.contexts.byID[id].CodeContext)
	}
	return w.JSON(all)
}

func (a *agent) onContext(act func(*codeContext)) wire.Handler {
	return func(w *wire.Response, r *http.Request) error {
		c, err := a.findContext(r.PathValue("id"))
		if err != nil {
			return err
		}
		act(c)
		return done(w)
	}
}

func (a *agent) deleteContext(c *codeContext) {
	a.contexts.mu.Lock()
	delete(a.contexts.byID, c.ID)
	a.contexts.mu.Unlock()
	c.restart()
}

// restart ends the kernel, all that it started, and the cells that wait for it.
func (c *codeContext) restart() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel != nil {
		c.kernel.tree.kill()
		c.kernel = nil
	}
}

func (c *codeContext) interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel != nil {
		c.kernel.interrupt()
	}
}
