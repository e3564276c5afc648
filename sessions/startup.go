package sessions

import (
	"cmp"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const defaultReadyTimeout = 60 // seconds

// startup is empty for a sandbox whose memory is restored, since its processes run on.
func (s *session) startup() (startup wire.Startup) {
	if s.Startup == nil || s.Restored == sdk.RestoredMemory {
		return startup
	}
	if s.Startup.StartCommand != "" {
		startup.Start = &wire.StartProcess{ID: ids.Derive("prc", s.ID, fmt.Sprint(s.Epoch)), Command: s.Startup.StartCommand}
	}
	startup.Ready, startup.ReadyTimeout = s.Startup.ReadyCommand, seconds(cmp.Or(s.Startup.ReadyTimeoutSeconds, defaultReadyTimeout))
	return startup
}

// startupSteps puts a template's commands before the gates, as any other would be. Bulkhead's own are not the caller's.
func (s *session) startupSteps(layers []wire.Layer) (steps []tenants.Step) {
	if _, shipped := templates.Shipped(s.Template); shipped {
		return nil
	}
	startup := s.startup()
	for _, command := range []string{cmp.Or(startup.Start, &wire.StartProcess{}).Command, startup.Ready} {
		if command != "" {
			step := commandStep(wire.StartProcess{Command: command})
			step.Layers, step.Action.Scope, step.Action.Summary = layers, "", "as "+s.Template+" starts, "+step.Action.Summary
			steps = append(steps, step)
		}
	}
	return steps
}

// prepareProcesses makes a session's running commands those that the sandbox which it has been admitted for will have.
func (s *Service) prepareProcesses(tx *store.Tx, row *session) (err error) {
	var running []process
	if row.Restored == sdk.RestoredMemory {
		from, err := store.Get[snapshot](tx, store.ByID(row.RestoreID))
		if err != nil {
			return err
		}
		running = from.Processes
	} else if start := row.startup().Start; start != nil {
		running = []process{{ID: start.ID, Command: start.Command, StartedAt: store.Now()}}
		err = s.Evidence.Append(tx, row.draft(sdk.RecordCommandStart, sdk.OutcomeAllowed, describeStart(*start)))
	}
	if row.StartedAt != nil {
		err = cmp.Or(err, loseProcesses(tx, row.ID, wire.Errorf(wire.CodeProcessNotFound, "the session was restored without it")))
	}
	for _, p := range running {
		p.SessionID, p.Holder, p.State, p.StoredBytes = row.ID, row.Holder, sdk.ProcessRunning, p.commandBytes()
		_, errOld := store.Delete[process](tx, inSession(row.ID), store.ByID(p.ID))
		err = cmp.Or(err, errOld, store.Insert(tx, &p))
	}
	return err
}
