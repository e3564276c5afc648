package faults

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// scene is one fault's. Each worker holds a bystander, which has a file, and which only a fault that says so may lose.
type scene struct {
	*load
	bystanders []string
}

func TestFaults(t *testing.T) {
	c := newCluster(t)
	s := &scene{bystanders: make([]string, len(c.workers))}
	t.Run("any server serves any session", c.testAnyServer)
	t.Run("a run stays on one worker", c.testAssurance)
	t.Run("state moves between workers", c.testMoving)
	for _, fault := range []struct {
		name    string
		inflict func(*testing.T)
		// freezes is set if a worker may lose its lease.
		freezes bool
	}{
		{"partition a worker", s.partition, true},
		{"kill a server", s.killServer, false},
		{"restart the servers in turn", s.rollServers, false},
		{"restart Postgres", s.restartPostgres, false},
		{"flush and stop Redis", s.stopRedis, false},
		{"stop S3", s.stopS3, false},
		{"kill a worker", s.killWorker, true},
		{"kill containerd", s.killContainerd, false},
		{"fill a disk", s.fillDisk, false},
	} {
		if !t.Run(fault.name, func(t *testing.T) {
			for i, worker := range c.workers {
				if s.bystanders[i] == "" {
					s.bystanders[i] = c.on(t, worker)
					must(sh(t.Context(), c.backend(i), s.bystanders[i], "printf kept >file"))(t)
				}
			}
			losses := c.leaseLosses(t)
			s.load = c.startLoad()
			defer s.stop()
			s.advance(t, 1)
			fault.inflict(t)
			s.advance(t, 2)
			s.finish(t, s.requireBystanders(t))
			if !fault.freezes {
				assert.Equal(t, losses, c.leaseLosses(t), "a worker froze its sandboxes")
			}
		}) {
			return
		}
	}
	t.Run("workers leave", c.testLeaving)
	t.Run("they say what they do, and no secret", c.testTelemetry)
}

func (c *cluster) leaseLosses(t *testing.T) (sum float64) {
	for _, worker := range c.workers {
		sum += worker.metric(t, "worker_lease_losses_total")
	}
	return sum
}

func (s *scene) requireBystanders(t *testing.T) (alive []string) {
	for i, id := range s.bystanders {
		if id != "" {
			alive = append(alive, id)
			said, err := sh(t.Context(), s.backend(i), id, `cat file; curl -sS -H "Authorization: Bearer $TOKEN" https://`+upstreamHost)
			assert.Equal(t, "keptwelcome", said, "on %s: %v", s.workers[i].name, err)
		}
	}
	return alive
}

// partition leaves the worker its way to the upstream, so that only its lease stands in the way.
func (s *scene) partition(t *testing.T) {
	ctx, worker, id := t.Context(), s.workers[0], s.bystanders[0]
	must(s.backend(0).StartProcess(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "while :; do curl -s https://" + upstreamHost + "/beat; sleep 0.3; done"}}))(t)
	eventually(t, "it beats", func() bool { return s.hitsOn("/beat") > 0 })
	route := func(verb string) {
		for _, server := range s.servers {
			require.NoError(t, worker.within(func() error { return ip("route " + verb + " blackhole " + server.address) }))
		}
	}
	route("add")
	cut, before := time.Now(), s.hitsOn("/beat")
	time.Sleep(time.Until(cut.Add(lease + time.Second)))
	last := s.hitsOn("/beat")
	assert.Greater(t, last, before, "it went on while its lease held")
	assert.Zero(t, worker.metric(t, "worker_lease_held"))
	eventually(t, "its session is given up", func() bool { return must(s.backend(1).GetSession(ctx, id))(t).EndReason == sdk.EndWorkerLost })

	route("del")
	require.NoError(t, worker.Await())
	eventually(t, "it has removed the sandbox", func() bool {
		_, err := os.Stat(filepath.Join(worker.layout().Data, "sessions", id))
		return err != nil
	})
	assert.Equal(t, last, s.hitsOn("/beat"), "egress after the lease")
	assert.Equal(t, sdk.StateEnded, must(s.backend(1).GetSession(ctx, id))(t).State)
	// What it did while it was cut off reaches the evidence all the same.
	sent := must(sdk.Collect(s.owner(0).SearchRecords(ctx, sdk.RecordFilter{SessionID: id, Types: []string{"egress.request"}, Outcome: sdk.OutcomeAllowed, Text: "/beat"})))(t)
	assert.GreaterOrEqual(t, len(sent), last)
	s.bystanders[0] = ""
}

func (s *scene) killServer(t *testing.T) {
	holder := s.holderOf(t, s.workers[1])
	s.servers[holder].Stop(syscall.SIGKILL)
	for _, id := range s.bystanders {
		eventually(t, "the other server serves it", func() bool { _, err := sh(t.Context(), s.backend(holder+1), id, "true"); return err == nil })
	}
	require.NoError(t, s.servers[holder].Start())
}

func (s *scene) rollServers(t *testing.T) {
	for i, server := range s.servers {
		// Commands that are under way finish, whichever server they came through, and whichever holds their tunnel.
		var streams []*sdk.Stream
		for via := range s.servers {
			for _, id := range s.bystanders {
				streams = append(streams, must(s.backend(via).ExecStream(t.Context(), id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "sleep 2"}}))(t))
			}
		}
		results := make(chan error)
		for _, stream := range streams {
			go func() {
				defer stream.Close()
				event, err := stream.Next()
				for err == nil && event.Type != sdk.EventExit {
					event, err = stream.Next()
				}
				results <- err
			}()
		}
		assert.Zero(t, server.Stop(syscall.SIGTERM))
		for range streams {
			assert.NoError(t, <-results, "while server %d stopped", i)
		}
		require.NoError(t, server.Start())
	}
}

func (s *scene) restartPostgres(t *testing.T) {
	s.postgres.Stop(syscall.SIGQUIT) // as in a crash: it recovers from its log
	assert.ErrorContains(t, s.servers[0].Ready(), "database is out of reach")
	must(s.servers[0].Get("/healthz"))(t)
	time.Sleep(time.Second)
	require.NoError(t, s.postgres.Start())
}

func (s *scene) stopRedis(t *testing.T) {
	ctx := t.Context()
	limited := must(s.operator(0).CreateTenant(ctx, sdk.TenantRequest{Name: "limited", Quota: sdk.Quota{RequestsPerMinute: new(int64(4))}}))(t)
	admitted := func() (calls int) {
		for i := range 12 {
			if _, err := sdk.Collect(s.client(i, limited.APIKey).ListSessions(ctx, sdk.SessionFilter{})); err == nil {
				calls++
			} else {
				require.True(t, sdk.HasCode(err, sdk.CodeQuotaExceeded), err)
			}
		}
		return calls
	}
	up := func(wanted float64) {
		eventually(t, "the servers have noticed", func() bool {
			return s.servers[0].metric(t, `dependency_up{service="redis"}`)+s.servers[1].metric(t, `dependency_up{service="redis"}`) == wanted
		})
	}
	up(2)
	assert.Equal(t, 4, admitted(), "the servers share one count")
	direct := redis.NewClient(must(redis.ParseURL(s.redis.URL))(t))
	defer direct.Close()
	require.NoError(t, direct.FlushAll(ctx).Err())
	s.advance(t, 1)

	s.redis.Stop(syscall.SIGKILL)
	victim := s.on(t, s.workers[2])
	receipt := must(s.owner(s.holderOf(t, s.workers[2])+1).KillSession(ctx, victim, sdk.KillOrder{Mode: sdk.ModeDestroy}))(t)
	assert.True(t, receipt.Confirmed)
	up(0)
	assert.Equal(t, 8, admitted(), "each counts for itself")
	s.advance(t, 1)
	require.NoError(t, s.redis.Start())
	up(2)
}

func (s *scene) stopS3(t *testing.T) {
	ctx, id := t.Context(), s.bystanders[1]
	s.s3.Stop(syscall.SIGKILL)
	_, err := s.backend(0).CreateArtifact(ctx, id, sdk.ArtifactRequest{Path: "file"})
	assert.True(t, sdk.HasCode(err, sdk.CodeNotRecorded), err)
	assert.Zero(t, s.servers[0].metric(t, `dependency_up{service="s3"}`))
	s.requireBystanders(t)
	// Its output is too large for a row, so its result waits on the worker.
	loud := must(s.backend(0).StartProcess(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "yes | head -c 200000"}}))(t)
	victim := s.on(t, s.workers[1])
	assert.True(t, must(s.owner(1).KillSession(ctx, victim, sdk.KillOrder{Mode: sdk.ModeDestroy}))(t).Confirmed)
	require.NoError(t, s.s3.Start())
	eventually(t, "the result is stored", func() bool {
		result, err := s.backend(1).GetResult(ctx, id, loud.ID, "")
		return err == nil && len(result.Stdout) == 200000
	})
}

func (s *scene) killWorker(t *testing.T) {
	s.workers[1].Stop(syscall.SIGKILL)
	eventually(t, "the others take its share", func() bool { return !must(s.operator(0).GetWorker(t.Context(), s.workers[1].name))(t).Connected })
	require.NoError(t, s.workers[1].Start())
}

func (s *scene) killContainerd(t *testing.T) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", s.workers[2].PID()))
	var killed int
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if line, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.Contains(string(line), "containerd") {
				require.NoError(t, syscall.Kill(must(strconv.Atoi(child))(t), syscall.SIGKILL))
				killed++
			}
		}
	}
	require.Equal(t, 1, killed)
	s.awaitCreates(t, s.workers[2])
}

func (s *scene) awaitCreates(t *testing.T, worker *node) {
	eventually(t, "it starts sandboxes again", func() bool {
		session, err := s.backend(0).CreateSession(t.Context(), sdk.SessionRequest{Pool: worker.name, Labels: map[string]string{"load": "yes"}})
		return err == nil && s.backend(0).DeleteSession(t.Context(), session.ID) == nil
	})
}

func (s *scene) fillDisk(t *testing.T) {
	ctx, worker := t.Context(), s.workers[2]
	// Its requests end with the disk's last byte, since they could not be recorded. So it is not a bystander.
	require.NoError(t, s.backend(0).DeleteSession(ctx, s.bystanders[2]))
	s.bystanders[2] = ""
	id := s.on(t, worker)
	filler := must(os.Create(filepath.Join(worker.Dir, "data", "filler")))(t)
	for size, step := int64(0), int64(64<<20); step >= 4096; {
		if syscall.Fallocate(int(filler.Fd()), 0, size, step) == nil {
			size += step
		} else {
			step /= 2
		}
	}
	eventually(t, "it takes no sessions", func() bool { return must(s.operator(0).GetWorker(ctx, worker.name))(t).MaxSessions == 0 })
	_, _ = sh(ctx, s.backend(0), id, "curl -s 'https://"+upstreamHost+"/full?[1-40]'")
	s.advance(t, 2)
	require.NoError(t, cmp.Or(filler.Close(), os.Remove(filler.Name())))
	s.awaitCreates(t, worker)
	require.NoError(t, s.backend(0).DeleteSession(ctx, id))
	eventually(t, "each request that left is on record", func() bool {
		sent := must(sdk.Collect(s.owner(0).SearchRecords(ctx, sdk.RecordFilter{SessionID: id, Types: []string{"egress.request"}, Outcome: sdk.OutcomeAllowed})))(t)
		return len(sent) >= s.hitsOn("/full")
	})
}
