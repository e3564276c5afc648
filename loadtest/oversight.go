package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	approvalRounds, killRounds, busySandboxes = 30, 200, 100

	overseen = `{version: 1, tier: development, gates: [{host: api.test}],
  rules: [{effect: allow, host: api.test}, {effect: allow, host: sink.test, protocol: tcp, port: 5432}]}`
	// connect waits for a line before it goes on, so that all can start together.
	connect = "exec 3<>/dev/tcp/sink.test/5432; read <&3; "
)

// overseer times approvals and kills by what an upstream sees.
type overseer struct {
	client, person *sdk.Client
	sink           net.Listener
	arrivals       chan time.Time
}

func measureOversight(ctx context.Context, results *report, dev *devproc.Dev) error {
	arrivals := make(chan time.Time, approvalRounds)
	server, err := upstream.Start(dev.Dir, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrivals <- time.Now() }), "api.test", "sink.test")
	if err != nil {
		return err
	}
	defer server.Close()
	dev.Config = server.Config
	if err := dev.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, server.Close)()
	o := overseer{dev.Client, dev.Client.WithToken(dev.AdminToken), server.TCP, arrivals}
	session, err := o.client.CreateSession(ctx, sdk.SessionRequest{PolicyDocument: overseen})
	var releases, kills []float64
	for i := 0; i < approvalRounds && err == nil; i++ {
		var took float64
		took, err = o.release(ctx, session.ID)
		releases = append(releases, took)
	}
	for i := 0; i < killRounds && err == nil; i++ {
		var took float64
		took, err = o.cut(ctx, sdk.KillRequest{Scope: sdk.KillSession, Target: session.ID}, "cat /dev/zero >&3", session.ID)
		kills = append(kills, took)
	}
	var crowd []string
	for len(crowd) < busySandboxes && err == nil {
		if session, err = o.client.CreateSession(ctx, sdk.SessionRequest{PolicyDocument: overseen}); err == nil {
			crowd = append(crowd, session.ID)
		}
	}
	if err != nil {
		return err
	}
	all, err := o.cut(ctx, sdk.KillRequest{Scope: sdk.KillTenant}, "while echo >&3; do for ((i = 0; i < 1000; i++)); do :; done; done", crowd...)
	slices.Sort(kills)
	results.Figures["kill_p50_ms"] = median(kills)
	results.expect("approval_release_ms", median(releases), 50)
	results.expect("kill_p99_ms", kills[len(kills)*99/100-1], 50)
	results.expect("kill_100_ms", all, 250)
	return err
}

// release is the time from the call that approves until the upstream has the request.
func (o overseer) release(ctx context.Context, sessionID string) (float64, error) {
	_, err := o.client.StartProcess(ctx, sessionID, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "curl -s -d x https://api.test/"}})
	var pending []sdk.Approval
	for err == nil && len(pending) == 0 {
		time.Sleep(200 * time.Millisecond)
		pending, err = sdk.Collect(o.person.ListApprovals(ctx, sdk.ApprovalFilter{State: sdk.ApprovalPending}))
	}
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if _, err := o.person.Approve(ctx, pending[0].ID, sdk.Consent{}); err != nil {
		return 0, err
	}
	select {
	case arrived := <-o.arrivals:
		return arrived.Sub(began).Seconds() * 1000, nil
	case <-time.After(time.Minute):
		return 0, errors.New("an approved request never arrived")
	}
}

// cut has sessions send, and returns the time from the call that kills until the last of their connections has ended.
func (o overseer) cut(ctx context.Context, order sdk.KillRequest, command string, sessionIDs ...string) (float64, error) {
	var conns []net.Conn
	for _, id := range sessionIDs {
		if _, err := o.client.StartProcess(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: connect + command}}); err != nil {
			return 0, err
		}
		conn, err := o.sink.Accept()
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		conns = append(conns, conn)
	}
	ended := make(chan time.Time, len(conns))
	for _, conn := range conns {
		go func() {
			_, _ = conn.Write([]byte("\n"))
			_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
			_, _ = io.Copy(io.Discard, conn)
			ended <- time.Now()
		}()
	}
	time.Sleep(200*time.Millisecond + 30*time.Millisecond*time.Duration(len(conns)))
	if len(ended) > 0 {
		return 0, errors.New("a connection ended before the kill")
	}
	began := time.Now()
	kill, err := o.person.Kill(ctx, order)
	if err != nil {
		return 0, err
	}
	var last time.Duration
	for range conns {
		last = max(last, (<-ended).Sub(began))
	}
	_, err = o.person.LiftKill(ctx, kill.ID, sdk.Lifting{})
	return last.Seconds() * 1000, cmp.Or(err, ctx.Err())
}
