// Package rerun repeats what a session's evidence says was asked of it, in a fresh
// session, and compares the two accounts.
package rerun

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// The verdicts on a Step.
const (
	Same    = "same"
	Differs = "differs"
	Skipped = "skipped"
)

// Report is how a rerun went.
type Report struct {
	SessionID string `json:"session_id"`
	Differs   bool   `json:"differs"`
	Steps     []Step `json:"steps"`
}

// Step is one thing that was compared, or could not be.
type Step struct {
	Verdict string   `json:"verdict"`
	What    string   `json:"what"`
	Remarks []string `json:"remarks,omitempty"`
}

type run struct {
	Report
	ctx    context.Context
	client *sdk.Client
	env    map[string]string
	// commands holds those that have started and not exited, by their original ID.
	commands map[string]*command
}

type command struct {
	sdk.CommandStart
	// id is the one in the fresh session, unless the start failed there.
	id      string
	failure error
	// began is the original's start, and repeated this one's.
	began, repeated time.Time
}

// Content reads a record's content. It is nil if there is none.
func Content(ctx context.Context, client *sdk.Client, record sdk.Record) ([]byte, error) {
	if record.Content == nil {
		return nil, nil
	}
	body, err := client.GetRecordContent(ctx, record.Index)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// Run takes a session's records in the log's order. env holds the values that they leave out.
func Run(ctx context.Context, client *sdk.Client, records []sdk.Record, env map[string]string) (*Report, error) {
	start := slices.IndexFunc(records, func(r sdk.Record) bool { return r.Type == sdk.RecordSessionStart })
	if start < 0 {
		return nil, errors.New("the session never ran")
	} else if slices.ContainsFunc(records, func(r sdk.Record) bool { return r.Erased && r.Type != sdk.RecordArtifact }) {
		return nil, errors.New("some of the session's records have been erased, so it cannot be repeated")
	}
	was := render.Detail[sdk.Envelope](records[start])
	if was.Template == "" {
		return nil, errors.New("the session ran a plain image, and only one that ran a template can be repeated")
	}
	policy, _, _ := strings.Cut(was.Policy, "@")
	session, err := client.CreateSession(ctx, sdk.SessionRequest{
		Template: was.Template, Policy: policy, Purpose: records[start].Purpose, Customer: records[start].Customer,
		CPUs: was.CPUs, MemoryMiB: was.MemoryMiB, DiskMiB: was.DiskMiB, Processes: was.Processes, OutputMiB: was.OutputMiB,
		Sandbox: was.Sandbox, TimeoutSeconds: max(was.TimeoutSeconds, sdk.Seconds(min(lifetime(records), 24*time.Hour))), Env: env,
		Labels: map[string]string{"rerun-of": records[start].SessionID},
	})
	if err != nil {
		return nil, err
	}
	r := &run{Report: Report{SessionID: session.ID}, ctx: ctx, client: client, env: env, commands: map[string]*command{}}
	for i := 0; i < len(records) && err == nil; i++ {
		err = cmp.Or(r.repeat(records[i]), ctx.Err())
	}
	_, errRelease := client.ReleaseSession(ctx, session.ID)
	if err := cmp.Or(err, errRelease); err != nil {
		return nil, err
	}
	again, err := sdk.Collect(client.SearchRecords(ctx, sdk.RecordFilter{SessionID: session.ID}))
	r.compareAccounts(records, again)
	return &r.Report, err
}

func lifetime(records []sdk.Record) time.Duration {
	end := slices.IndexFunc(records, func(r sdk.Record) bool { return r.Type == sdk.RecordSessionEnd })
	if end < 0 {
		end = len(records) - 1
	}
	return records[end].Time.Sub(records[0].Time)
}

func (r *run) note(verdict, what string, remarks ...string) {
	r.Steps, r.Differs = append(r.Steps, Step{verdict, text.Clip(what, 200), remarks}), r.Differs || verdict == Differs
}

// compared notes a step as the same unless there is something to remark.
func (r *run) compared(what string, remarks ...string) {
	if remarks = slices.DeleteFunc(remarks, func(remark string) bool { return remark == "" }); len(remarks) > 0 {
		r.note(Differs, what, remarks...)
	} else {
		r.note(Same, what)
	}
}

func (r *run) repeat(record sdk.Record) error {
	files, call := r.client.Files(r.SessionID), render.Detail[sdk.FileCall](record)
	files = files.AsUser(call.User)
	// If one of these goes otherwise than it did, the commands after it show that.
	switch record.Type {
	case sdk.RecordSessionCreate:
		r.missingValues("the session", render.Detail[sdk.CommandStart](record).EnvNames)
	case sdk.RecordFileMkdir:
		_, _ = files.Mkdir(r.ctx, call.Path)
	case sdk.RecordFileMove:
		_, _ = files.Move(r.ctx, call.Path, call.To)
	case sdk.RecordFileRemove:
		_ = files.Remove(r.ctx, call.Path, call.Recursive)
	case sdk.RecordFileTransfer:
		return r.transfer(files, record)
	case sdk.RecordCommandStart:
		return r.start(record)
	case sdk.RecordCommandInput, sdk.RecordCommandSignal:
		return r.control(record)
	case sdk.RecordCommandExit:
		return r.finish(record)
	}
	return nil
}

func (r *run) missingValues(whose string, names []string) {
	if names = slices.DeleteFunc(names, func(name string) bool { _, given := r.env[name]; return given }); len(names) > 0 {
		r.note(Skipped, "variables of "+whose, "their values are not recorded; give them with --env: "+strings.Join(names, ", "))
	}
}

func (r *run) transfer(files sdk.Files, record sdk.Record) error {
	was := render.Detail[sdk.Transfer](record)
	if record.Outcome != sdk.OutcomeSucceeded || (was.Direction == sdk.DirectionOut && was.Archive) { // an archive holds times
		return nil
	}
	if was.Direction == sdk.DirectionOut {
		var now string
		body, err := files.Read(r.ctx, was.Path)
		if err == nil {
			defer body.Close()
			var sum digest.Digest
			sum, err = digest.FromReader(body)
			now = sum.String()
		}
		r.compared("read "+was.Path, changed("digest", was.Digest, now), failed(err))
		return nil
	}
	content, err := Content(r.ctx, r.client, record)
	if err != nil {
		return err
	} else if int64(len(content)) != was.Size {
		r.note(Skipped, "write "+was.Path, "only its digest was kept")
		return nil
	}
	if mode, _ := strconv.ParseUint(was.Mode, 8, 32); was.Archive {
		_, err = files.WriteArchive(r.ctx, was.Path, bytes.NewReader(content))
	} else {
		_, err = files.Write(r.ctx, was.Path, bytes.NewReader(content), fs.FileMode(mode))
	}
	r.compared("write "+was.Path, failed(err))
	return nil
}
