package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const pastSessions, pageRounds, liveRounds = 10_000, 11, 20

var (
	entryLink = regexp.MustCompile(`http://\S+/issuer/enter\S+`)
	follower  = regexp.MustCompile(`<li hidden hx-get="([^"]+)" hx-trigger="every (\w+)"`)
)

// reader is a person who is signed in to the console.
type reader struct {
	http.Client
	origin string
}

func (r *reader) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.origin+path, nil)
	if err != nil {
		return "", err
	}
	reply, err := r.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK || !strings.HasPrefix(reply.Request.URL.Path, "/console/dev") {
		return "", fmt.Errorf("%s led to %s: %s", path, reply.Request.URL.Path, reply.Status)
	}
	return string(page), err
}

func measureConsole(ctx context.Context, results *report, dev *devproc.Dev) error {
	past := madeUpSessions(pastSessions)
	if err := writeHistory(ctx, dev, past, million); err != nil {
		return err
	}
	live, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{})
	if err != nil {
		return err
	}
	_, errPolicy := dev.Client.PutPolicy(ctx, "p", []byte(overseen))
	question, errAsk := dev.Client.Ask(ctx, live.ID, sdk.Ask{Question: "May I?"})
	jar, errJar := cookiejar.New(nil)
	person := &reader{http.Client{Jar: jar}, dev.URL}
	_, err = person.get(ctx, strings.TrimPrefix(entryLink.FindString(dev.Log()), dev.URL))
	if err := cmp.Or(errPolicy, errAsk, errJar, err); err != nil {
		return err
	}
	pages := strings.NewReplacer("BUSY", past[0].ID, "LIVE", live.ID, "ASKED", question.ID).Replace(`
		dev dev/status dev/sessions dev/sessions?text=absent dev/sessions?state=failed dev/sessions/BUSY dev/sessions/BUSY?show=denied
		dev/sessions/BUSY?show=agent dev/sessions/BUSY/processes dev/sessions/BUSY/artifacts dev/sessions/BUSY/recordings dev/sessions/LIVE/controls
		dev/sessions/LIVE/resources dev/sessions/LIVE/terminal dev/sessions/LIVE/files dev/approvals dev/approvals/ASKED dev/findings dev/kills
		dev/evidence dev/evidence?text=absent dev/evidence?type=kill dev/evidence?outcome=denied dev/evidence?hours=1 dev/evidence/500000
		dev/policies dev/policies/p dev/policies/p/revisions dev/secrets dev/accounts dev/accounts/dev dev/members dev/issuers
		dev/usage dev/usage?by=task dev/usage?by=customer`)
	var slowest float64
	for page := range strings.FieldsSeq(pages) {
		var times []float64
		for range pageRounds {
			began := time.Now()
			if _, err := person.get(ctx, "/console/"+page); err != nil {
				return err
			}
			times = append(times, since(began))
		}
		fmt.Printf("%7.1f ms  %s\n", median(times), page)
		slowest = max(slowest, median(times))
	}
	results.expect("slowest_page_ms", slowest, 100)
	delay, err := person.liveDelay(ctx, dev.Client, live.ID)
	results.expect("live_event_ms", delay, 1000)
	return err
}

// liveDelay is the longest that a program's start takes to reach a timeline, for a page that has only just asked.
func (r *reader) liveDelay(ctx context.Context, client *sdk.Client, sessionID string) (longest float64, _ error) {
	for range liveRounds {
		page, err := r.get(ctx, "/console/dev/sessions/"+sessionID)
		found := follower.FindStringSubmatch(page)
		if found == nil {
			return 0, cmp.Or(err, errors.New("the timeline does not follow its session"))
		}
		interval, errInterval := time.ParseDuration(found[2])
		began := time.Now()
		err = cmp.Or(errInterval, governed{client}.execTrue(ctx, sessionID))
		for page = ""; err == nil && !strings.Contains(page, "process.exec") && time.Since(began) < time.Minute; time.Sleep(5 * time.Millisecond) {
			page, err = r.get(ctx, html.UnescapeString(found[1]))
		}
		if err != nil {
			return 0, err
		}
		longest = max(longest, since(began.Add(-interval)))
	}
	return longest, nil
}

// writeHistory leaves dev running, with copies of its first session and some records among the first of those.
func writeHistory(ctx context.Context, dev *devproc.Dev, past []sdk.Session, records int) error {
	if err := dev.Start(); err != nil {
		return err
	}
	me, err := dev.Client.GetMe(ctx)
	if err := cmp.Or(err, dev.Stop(syscall.SIGTERM)); err != nil {
		return err
	}
	dir := filepath.Join(dev.DataDir(), "server")
	key, errKey := seal.LoadKey(filepath.Join(dir, "master.key"))
	db, err := store.Open(ctx, filepath.Join(dir, "bulkhead.db"))
	if err := cmp.Or(errKey, err); err != nil {
		return err
	}
	log := tenants.New(tenants.Config{DB: db, Log: slog.Default(), MasterKey: seal.Ring{key}, Guard: &addrguard.Guard{}, BlobDir: filepath.Join(dir, "blobs"), Retention: time.Hour}).Evidence
	l := ledger{log, filepath.Join(dir, "bulkhead.db"), me.TenantID}
	script := []string{"BEGIN", "CREATE TEMP TABLE t AS SELECT * FROM tasks", "CREATE TEMP TABLE s AS SELECT * FROM sessions", "CREATE TEMP TABLE u AS SELECT * FROM usage_entries"}
	for _, session := range past {
		script = append(script, fmt.Sprintf(`UPDATE t SET id = '%[2]s', session_id = '%[1]s'; INSERT INTO tasks SELECT * FROM t;
			UPDATE s SET id = '%[1]s', task_id = '%[2]s', sealed = TRUE; INSERT INTO sessions SELECT * FROM s;
			UPDATE u SET task_id = '%[2]s'; INSERT INTO usage_entries SELECT * FROM u`, session.ID, session.TaskID))
	}
	err = l.sql(ctx, strings.Join(append(script, "COMMIT"), ";"))
	return cmp.Or(err, l.fill(ctx, records, past[:sessionsAtOnce]), db.Close(), dev.Start())
}
