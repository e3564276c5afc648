package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// crowd makes random calls on one tenant's sessions, and remembers what it has been told.
type crowd struct {
	*company
	ctx context.Context

	mu    sync.Mutex
	live  []string
	ended map[string]bool
	// written has the files whose writing was acknowledged.
	written map[string][]string
	// answers counts each call's outcomes.
	answers map[string]int
}

var crowdQuota = sdk.Quota{MaxSessions: new(int64(5)), MaxCPUs: new(4.0), MaxMemoryMiB: new(int64(1200))}

// crowdCalls each return the sessions that the answer showed.
var crowdCalls = map[string]func(c *crowd, random *rand.Rand, id string) ([]sdk.Session, error){
	"create": func(c *crowd, random *rand.Rand, _ string) ([]sdk.Session, error) {
		return shown(c.backend.CreateSession(c.ctx, sdk.SessionRequest{
			CPUs: 0.5 * float64(1+random.IntN(2)), MemoryMiB: 128 << random.IntN(3), QueueSeconds: int64(random.IntN(4) / 3),
		}))
	},
	"get": func(c *crowd, _ *rand.Rand, id string) ([]sdk.Session, error) {
		return shown(c.backend.GetSession(c.ctx, id))
	},
	"extend": func(c *crowd, _ *rand.Rand, id string) ([]sdk.Session, error) {
		return shown(c.backend.ExtendSession(c.ctx, id, time.Hour))
	},
	"write": func(c *crowd, random *rand.Rand, id string) ([]sdk.Session, error) {
		name := fmt.Sprint("written-", random.Uint64())
		result, err := c.backend.Exec(c.ctx, id, sdk.ExecRequest{Argv: []string{"touch", name}})
		if err == nil && result.ExitCode == 0 {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.written[id] = append(c.written[id], name)
		}
		return nil, err
	},
	"pause": func(c *crowd, random *rand.Rand, id string) ([]sdk.Session, error) {
		return shown(c.backend.PauseSession(c.ctx, id, sdk.PauseRequest{DiskOnly: random.IntN(3) == 0}))
	},
	"resume": func(c *crowd, _ *rand.Rand, id string) ([]sdk.Session, error) {
		return shown(c.backend.ResumeSession(c.ctx, id, sdk.ResumeRequest{}))
	},
	"fork": func(c *crowd, random *rand.Rand, id string) ([]sdk.Session, error) {
		forks, err := c.backend.ForkSession(c.ctx, id, sdk.ForkRequest{Count: 1 + random.IntN(2)})
		if err != nil {
			return nil, err
		}
		return append(forks.Others, forks.Session), nil
	},
	"snapshot": func(c *crowd, _ *rand.Rand, id string) ([]sdk.Session, error) {
		return nil, failure(c.backend.CreateSnapshot(c.ctx, id, sdk.SnapshotRequest{}))
	},
	"kill": func(c *crowd, random *rand.Rand, id string) ([]sdk.Session, error) {
		kill, err := c.owner.KillSession(c.ctx, id, sdk.KillOrder{Reason: "at random", Mode: sdk.ModeQuarantine})
		if err != nil {
			return nil, err
		}
		return nil, failure(c.owner.LiftKill(c.ctx, kill.ID, sdk.Lifting{Then: []string{"resume", "resume", "destroy"}[random.IntN(3)]}))
	},
	"delete": func(c *crowd, _ *rand.Rand, id string) ([]sdk.Session, error) {
		if err := c.backend.DeleteSession(c.ctx, id); err != nil {
			return nil, err
		}
		return []sdk.Session{{ID: id, State: sdk.StateEnded}}, nil
	},
}

func shown(session *sdk.Session, err error) ([]sdk.Session, error) {
	if err != nil {
		return nil, err
	}
	return []sdk.Session{*session}, nil
}

func isOver(session sdk.Session) bool {
	return session.State == sdk.StateEnded || session.State == sdk.StateFailed
}

func (c *crowd) step(random *rand.Rand) {
	names := append(slices.Sorted(maps.Keys(crowdCalls)), "write", "write", "write", "write", "pause", "resume", "resume", "fork")
	name, id := names[random.IntN(len(names))], ""
	c.mu.Lock()
	if pick := random.Int(); len(c.live) < 2 {
		name = "create"
	} else {
		id = c.live[pick%len(c.live)]
	}
	wasOver := c.ended[id]
	c.mu.Unlock()

	sessions, err := crowdCalls[name](c, random, id)
	outcome := "ok"
	if refusal, refused := errors.AsType[*sdk.Problem](err); refused && (refusal.Status < 500 || strings.Contains(refusal.Detail, "a kill or")) {
		outcome = refusal.Code
	} else {
		assert.NoError(c.t, err, "%s %s", name, id)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[name+" "+outcome]++
	if wasOver && slices.Contains([]string{"extend", "write", "pause", "resume", "fork", "snapshot"}, name) {
		assert.Error(c.t, err, "%s of %s, which had ended", name, id)
	}
	if wasOver || outcome == sdk.CodeSessionEnded { // not at once, so that some calls find it ended
		c.live = slices.DeleteFunc(c.live, func(other string) bool { return other == id })
	}
	for _, session := range sessions {
		assert.False(c.t, session.ID == id && wasOver && !isOver(session), "%s came back to life", id)
		if _, known := c.ended[session.ID]; !known {
			c.live = append(c.live, session.ID)
		}
		c.ended[session.ID] = c.ended[session.ID] || isOver(session)
	}
}

func (c *crowd) used() (used sdk.QuotaUse) {
	for status, err := range c.owner.ListQuotas(c.ctx) {
		if assert.NoError(c.t, err) && status.Scope == "tenant" {
			used = status.Used
		}
	}
	return used
}

// The seed fixes each caller's choices, though not how they interleave. BULKHEAD_E2E_SEED gives another.
func TestRandomCallsKeepTheLifecycleAndTheQuota(t *testing.T) {
	seed := must(strconv.ParseUint(cmp.Or(os.Getenv("BULKHEAD_E2E_SEED"), "1"), 10, 64))(t)
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		c := &crowd{company: newCompany(t, d.Dev, crowdQuota), ctx: t.Context(), ended: map[string]bool{}, written: map[string][]string{}, answers: map[string]int{}}
		var callers sync.WaitGroup
		for caller := range uint64(6) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, caller))
				for range 35 {
					c.step(random)
					used := c.used()
					assert.True(t, used.Sessions <= *crowdQuota.MaxSessions && used.CPUs <= *crowdQuota.MaxCPUs && used.MemoryMiB <= *crowdQuota.MaxMemoryMiB, "%+v", used)
				}
			})
		}
		callers.Wait()
		t.Log(c.answers)
		assert.Positive(t, c.answers["create "+sdk.CodeQuotaExceeded]+c.answers["fork "+sdk.CodeQuotaExceeded], "the quota was never reached")

		// At rest, the quota's use is what runs, and what does not run is not on the host.
		var all []sdk.Session
		require.EventuallyWithT(t, func(check *assert.CollectT) {
			all = must(sdk.Collect(c.owner.ListSessions(c.ctx, sdk.SessionFilter{})))(t)
			used := c.used()
			want := sdk.QuotaUse{StoredBytes: used.StoredBytes, StateBytes: used.StateBytes}
			for _, s := range all {
				if s.State == sdk.StateRunning {
					want.Sessions, want.CPUs, want.MemoryMiB, want.DiskMiB = want.Sessions+1, want.CPUs+s.CPUs, want.MemoryMiB+s.MemoryMiB, want.DiskMiB+s.DiskMiB
				} else {
					assert.True(check, isOver(s) || s.State == sdk.StatePaused, "%s is %s", s.ID, s.State)
					assert.Empty(check, traces(d.Dev, s.ID))
				}
			}
			assert.Equal(check, want, used)
		}, patience, 100*time.Millisecond)

		// No session ended by itself, and no acknowledged write is lost.
		slices.SortStableFunc(all, func(a, b sdk.Session) int { return strings.Compare(b.State, a.State) }) // the running ones first, to make room
		for _, s := range all {
			if isOver(s) {
				assert.Contains(t, []string{sdk.EndDeleted, sdk.EndKilled, sdk.EndQueueTimeout}, s.EndReason, "%s: %s", s.ID, s.EndDetail)
				continue
			}
			require.False(t, c.ended[s.ID], "%s came back to life", s.ID)
			b := box{&s, t, c.backend, c.backend.Files(s.ID)}
			if s.State == sdk.StatePaused {
				eventually(t, "there is room", func() bool { return c.used().Sessions == 0 })
				b.resume()
			}
			assert.Subset(t, strings.Fields(b.sh("ls")), c.written[s.ID])
			require.NoError(t, c.backend.DeleteSession(c.ctx, s.ID))
		}
		for _, snapshot := range must(sdk.Collect(c.owner.ListSnapshots(c.ctx, "")))(t) {
			require.NoError(t, c.owner.DeleteSnapshot(c.ctx, snapshot.ID))
		}
		assert.EventuallyWithT(t, func(check *assert.CollectT) {
			used := c.used()
			assert.Equal(check, sdk.QuotaUse{StoredBytes: used.StoredBytes}, used)
		}, patience, 100*time.Millisecond)
		assert.Len(t, records(t, c.owner, sdk.RecordFilter{Types: []string{sdk.RecordSessionEnd}}), len(all), "each session ends once")
	})
}
