package rerun

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// A command starts where its start is in the log, and is waited for where its exit
// is. So what ran side by side does so again.

func (r *run) start(record sdk.Record) error {
	c := &command{CommandStart: render.Detail[sdk.CommandStart](record), began: record.Time}
	input, err := Content(r.ctx, r.client, record)
	switch line := render.CommandLine(c.CommandStart); {
	case err != nil:
		return err
	case c.ContextID != "":
		r.note(Skipped, line, "it was a cell, whose context is not made again")
		return nil
	case c.TTY != nil:
		r.note(Skipped, line, "it ran in a terminal, whose keystrokes are not recorded")
		return nil
	case len(input) != c.StdinBytes:
		r.note(Skipped, line, "its input was too large to keep")
		return nil
	default:
		r.missingValues(line, c.EnvNames)
	}
	started, err := r.client.StartProcess(r.ctx, r.SessionID, sdk.ProcessRequest{StdinOpen: c.StdinOpen, ExecRequest: sdk.ExecRequest{
		Command: c.Command, Argv: c.Argv, Cwd: c.Cwd, User: c.User, TimeoutSeconds: c.TimeoutSeconds,
		Stdin: base64.StdEncoding.EncodeToString(input), Encoding: sdk.EncodingBase64,
	}})
	if c.failure, c.repeated = err, time.Now(); err == nil {
		c.id = started.ID
	}
	r.commands[c.ProcessID] = c
	return nil
}

func (r *run) control(record sdk.Record) error {
	c := r.commands[render.Detail[sdk.CommandControl](record).ProcessID]
	if c == nil || c.id == "" {
		return nil
	}
	// If either fails, the command has finished early, and its exit will differ.
	if record.Type == sdk.RecordCommandSignal {
		select {
		case <-time.After(record.Time.Sub(c.began) - time.Since(c.repeated)):
		case <-r.ctx.Done():
		}
		_ = r.client.Signal(r.ctx, r.SessionID, c.id, render.Detail[sdk.CommandControl](record).Signal)
		return nil
	}
	was := render.Detail[sdk.Transfer](record)
	input, err := Content(r.ctx, r.client, record)
	if int64(len(input)) != was.Size {
		r.note(Skipped, "input of "+render.CommandLine(c.CommandStart), "only its digest was kept")
	}
	_ = r.client.WriteStdin(r.ctx, r.SessionID, c.id, bytes.NewReader(input), was.Last)
	return err
}

func (r *run) finish(record sdk.Record) error {
	was := render.Detail[sdk.CommandExit](record)
	c := r.commands[was.ProcessID]
	if c == nil {
		return nil
	}
	delete(r.commands, was.ProcessID)
	line := render.CommandLine(c.CommandStart)
	switch {
	case record.Outcome == sdk.OutcomeUnknown:
		r.note(Skipped, line, "it was started again, but the original has no exit to compare: "+was.Error)
	case was.Exit == nil && c.failure == nil:
		r.note(Differs, line, "it starts now, and did not then: "+was.Error)
	case was.Exit == nil:
		r.note(Same, line)
	case c.failure != nil:
		r.note(Differs, line, failed(c.failure))
	default:
		before, err := Content(r.ctx, r.client, record)
		r.compared(line, r.await(c, was, before, 10*record.Time.Sub(c.began)+30*time.Second)...)
		return err
	}
	return nil
}

// await follows the command, and returns how it differs.
func (r *run) await(c *command, was sdk.CommandExit, before []byte, patience time.Duration) []string {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	stream, err := r.client.Attach(ctx, r.SessionID, c.id, 0)
	var exit *sdk.Exit
	if err == nil {
		exit, err = stream.Wait(ctx, io.Discard, io.Discard)
	}
	if exit == nil {
		_ = r.client.Signal(r.ctx, r.SessionID, c.id, "SIGKILL")
		return []string{fmt.Sprintf("it did not finish, though given %s: %v", patience.Round(time.Second), err)}
	}
	remarks := []string{changed("status", was.Exit.ExitCode, exit.ExitCode)}
	for record, err := range r.client.SearchRecords(r.ctx, sdk.RecordFilter{SessionID: r.SessionID, Types: []string{sdk.RecordCommandExit}, Newest: true}) {
		if now := render.Detail[sdk.CommandExit](record); err != nil || now.ProcessID == c.id {
			if err == nil && [2]string{was.StdoutDigest, was.StderrDigest} != [2]string{now.StdoutDigest, now.StderrDigest} {
				var after []byte
				after, err = Content(r.ctx, r.client, record)
				remarks = append(remarks, firstDifference(before, after, was.StdoutDigest != "" && now.StdoutDigest != "")...)
			}
			return append(remarks, failed(err))
		}
	}
	return remarks
}
