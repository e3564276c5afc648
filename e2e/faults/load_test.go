package faults

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// load is agents that use both servers, take every failure in their stride, and remember what was acknowledged.
type load struct {
	*cluster
	stop    context.CancelFunc
	running sync.WaitGroup
	rounds  atomic.Int64

	mu sync.Mutex
	// recorded holds the markers that the evidence must have, as type and text.
	recorded  [][2]string
	artifacts []*sdk.Artifact
	// approved holds the paths that were each approved once.
	approved []string
	// seenOn holds the worker that each session has been seen on.
	seenOn   map[string]string
	breaches []string
	failures []error
}

func (c *cluster) startLoad() *load {
	ctx, stop := context.WithCancel(context.Background())
	l := &load{cluster: c, stop: stop, seenOn: map[string]string{}}
	for agent := range loadQuota + 1 {
		l.running.Go(func() {
			for turn := agent; ctx.Err() == nil; turn++ {
				if err := l.round(ctx, turn); err == nil {
					l.rounds.Add(1)
				} else if ctx.Err() == nil {
					l.note(func() { l.failures = append(l.failures, err) })
					time.Sleep(200 * time.Millisecond)
				}
			}
		})
	}
	l.running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			l.watch(ctx)
		}
	})
	return l
}

func (l *load) note(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *load) round(ctx context.Context, turn int) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	here, there, marker := l.backend(turn), l.backend(turn+1), rand.Text()
	// Its timeout is what gives the quota back if its end is lost in the fault.
	session, err := here.CreateSession(ctx, sdk.SessionRequest{Policy: "p", Customer: "load", QueueSeconds: 15, TimeoutSeconds: 15, Labels: map[string]string{"load": "yes"}})
	if err != nil {
		return err
	}
	defer func() {
		if here.DeleteSession(ctx, session.ID) != nil {
			_ = there.DeleteSession(ctx, session.ID)
		}
	}()
	if _, err := here.AwaitSession(ctx, session); err != nil {
		return err
	} else if err := there.ReportEvents(ctx, session.ID, sdk.Reported{Type: "prompt", Text: marker}); err != nil {
		return err
	}
	l.note(func() { l.recorded = append(l.recorded, [2]string{"agent.prompt", marker}) })
	send := "curl -sm 5 -H 'Bulkhead-Wait: 0' https://" + upstreamHost + "/gated/" + marker
	refusal, err := sh(ctx, there, session.ID, "head -c 100000 /dev/urandom >file; "+send)
	if err != nil {
		return err
	}
	l.note(func() { l.recorded = append(l.recorded, [2]string{"process.exec", marker}) })
	var held struct {
		ApprovalID string `json:"approval_id"`
	}
	if json.Unmarshal([]byte(refusal), &held) != nil || held.ApprovalID == "" {
		return fmt.Errorf("the request was not held: %s", refusal)
	}
	l.note(func() { l.approved = append(l.approved, "/gated/"+marker) })
	if _, err := l.owner(turn).Approve(ctx, held.ApprovalID, sdk.Consent{}); err != nil {
		return err
	} else if _, err := sh(ctx, here, session.ID, send+" & "+send+"; wait"); err != nil {
		return err
	} else if l.hitsOn("/gated/"+marker) == 0 {
		return fmt.Errorf("%s released nothing", held.ApprovalID)
	}
	artifact, err := there.CreateArtifact(ctx, session.ID, sdk.ArtifactRequest{Path: "file"})
	if err == nil {
		l.note(func() { l.artifacts = append(l.artifacts, artifact) })
	}
	return err
}

// watch looks for what must hold at every moment.
func (l *load) watch(ctx context.Context) {
	var reserved int
	_ = l.db.QueryRowContext(ctx, "SELECT COUNT(*) FROM reservations WHERE customer = 'load'").Scan(&reserved)
	l.mu.Lock()
	defer l.mu.Unlock()
	if reserved > loadQuota {
		l.breaches = append(l.breaches, fmt.Sprint(reserved, " sessions are over the quota"))
	}
	for _, worker := range l.workers {
		entries, _ := os.ReadDir(filepath.Join(worker.layout().Data, "sessions"))
		for _, entry := range entries {
			if l.seenOn[entry.Name()] = cmp.Or(l.seenOn[entry.Name()], worker.name); l.seenOn[entry.Name()] != worker.name {
				l.breaches = append(l.breaches, entry.Name()+" has been on two workers")
			}
		}
	}
}

// advance returns once the load has got through whole rounds.
func (l *load) advance(t *testing.T, rounds int64) {
	t.Helper()
	wanted := l.rounds.Load() + rounds
	eventually(t, "the load makes progress", func() bool { return l.rounds.Load() >= wanted })
}

// finish stops the load, and checks all that must hold after any fault. Only kept may be left running.
func (l *load) finish(t *testing.T, kept []string) {
	l.stop()
	l.running.Wait()
	ctx, owner := t.Context(), l.owner(0)
	t.Logf("%d rounds; failures: %.1500v", l.rounds.Load(), fmt.Sprint(l.failures))
	assert.Empty(t, l.breaches)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := owner.DeleteSessions(ctx, map[string]string{"load": "yes"})
		assert.NoError(c, err)
		var counts [5]int
		assert.NoError(c, l.db.QueryRowContext(ctx, `SELECT (SELECT COUNT(*) FROM reservations), (SELECT SUM(reserved_sessions) FROM workers),
			(SELECT SUM(reserved_memory_mib / 512) FROM workers), (SELECT COUNT(*) FROM sessions WHERE NOT sealed), (SELECT COUNT(*) FROM queue_entries)`,
		).Scan(&counts[0], &counts[1], &counts[2], &counts[3], &counts[4]))
		assert.Equal(c, [5]int{len(kept), len(kept), len(kept), len(kept), 0}, counts, "reservations, the workers' sums, unsealed sessions and the queue")
		for _, worker := range l.workers {
			assert.Empty(c, slices.DeleteFunc(devproc.Traces(worker.layout(), "ses_"), func(trace string) bool {
				line, _ := os.ReadFile(strings.Fields(trace + " x")[1] + "/cgroup")
				return slices.ContainsFunc(kept, func(id string) bool { return strings.Contains(trace+string(line), id) })
			}))
		}
	}, time.Minute, 300*time.Millisecond)

	for _, path := range l.approved {
		assert.LessOrEqual(t, l.hitsOn(path), 1, "one approval of %s", path)
	}
	for _, artifact := range l.artifacts {
		content := must(owner.ReadArtifact(ctx, artifact.ID))(t)
		assert.Equal(t, artifact.Digest, fmt.Sprintf("sha256:%x", sha256.Sum256(must(io.ReadAll(content))(t))))
		require.NoError(t, content.Close())
	}
	for _, wanted := range l.recorded {
		assert.NotEmpty(t, must(sdk.Collect(owner.SearchRecords(ctx, sdk.RecordFilter{Types: wanted[:1], Text: wanted[1]})))(t), "an acknowledged %s", wanted[0])
	}
	export := must(owner.ExportEvidence(ctx, sdk.ExportScope{}))(t)
	defer export.Close()
	whole := must(io.ReadAll(export))(t)
	must(proof.Verify(io.NewSectionReader(bytes.NewReader(whole), 0, int64(len(whole))), must(sdk.Collect(owner.ListSigningKeys(ctx)))(t)[0].Verifier, nil))(t)
}
