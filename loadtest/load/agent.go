package load

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// The operations that are timed. A start is a create and a first command, from when the agent was due.
const (
	opStart  = "start"
	opExec   = "exec"
	opScript = "script"
	opWrite  = "write"
	opRead   = "read"
	opStream = "stream"
	opFetch  = "fetch"
	opSearch = "search"
	opPause  = "pause"
	opResume = "resume"
	opDelete = "delete"
)

const (
	// think is the mean time that a model takes between two steps.
	think    = 500 * time.Millisecond
	fileSize = 64 << 10
)

// mix is what agents do after their start, and how many in a hundred do it.
var mix = []struct {
	share int
	work  func(*agent, context.Context) error
}{{55, (*agent).oneShot}, {30, (*agent).code}, {12, (*agent).follow}, {3, (*agent).wait}}

type agent struct {
	Config
	client    *sdk.Client
	rec       *recorder
	random    *rand.Rand
	due       time.Time
	sessionID string
}

func (a *agent) work(ctx context.Context) {
	working, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// If this program dies, the timeout removes the session.
	session, err := a.client.CreateSession(working, sdk.SessionRequest{
		Template: a.Template, Policy: a.Policy, TimeoutSeconds: int64(patience.Seconds()), Labels: map[string]string{"loadtest": "true"},
	})
	if err == nil {
		a.sessionID = session.ID
		err = a.run(working, "", "true")
	}
	if a.rec.record(opStart, a.due, err); err == nil {
		pick := a.random.IntN(100)
		for _, kind := range mix {
			if pick -= kind.share; pick < 0 {
				_ = kind.work(a, working) // each step has recorded its own failure
				break
			}
		}
	}
	if a.sessionID != "" {
		deleting, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_ = a.step(deleting, opDelete, func() error { return a.client.DeleteSession(deleting, a.sessionID) })
	}
}

// step thinks, and then times one operation.
func (a *agent) step(ctx context.Context, op string, do func() error) error {
	sleep(ctx, time.Duration(min(a.random.ExpFloat64(), 5)*float64(think)))
	began := time.Now()
	err := do()
	a.rec.record(op, began, err)
	return err
}

// run fails unless a command succeeds with the output that it should have.
func (a *agent) run(ctx context.Context, want string, argv ...string) error {
	result, err := a.client.Exec(ctx, a.sessionID, sdk.ExecRequest{Argv: argv})
	switch {
	case err != nil:
		return err
	case result.ExitCode != 0:
		return fmt.Errorf("%s exited with %d: %.200s", argv[0], result.ExitCode, result.Stderr)
	case result.Stdout != want:
		return fmt.Errorf("%s printed %.50q, not %q", argv[0], result.Stdout, want)
	default:
		return nil
	}
}

func (a *agent) exec(ctx context.Context, op, want string, argv ...string) error {
	return a.step(ctx, op, func() error { return a.run(ctx, want, argv...) })
}

// oneShot runs a model's snippet.
func (a *agent) oneShot(ctx context.Context) error {
	return a.exec(ctx, opScript, "4950\n", "python3", "-ISc", "print(sum(range(100)))")
}

// code edits a file, looks at it, calls out, and has its record checked.
func (a *agent) code(ctx context.Context) error {
	const path = "/tmp/source.txt"
	content, files := bytes.Repeat([]byte("a line of text.\n"), fileSize/16), a.client.Files(a.sessionID)
	err := a.step(ctx, opWrite, func() error { _, err := files.Write(ctx, path, bytes.NewReader(content), 0); return err })
	for range 3 {
		if err == nil {
			err = a.exec(ctx, opExec, fmt.Sprintln(fileSize/16), "grep", "-c", "text", path)
		}
	}
	if err == nil && a.Fetch != "" {
		err = a.exec(ctx, opFetch, "", "curl", "-fsSo", "/dev/null", "--url", a.Fetch)
	}
	if err != nil {
		return err
	}
	return cmp.Or(a.step(ctx, opRead, func() error {
		file, err := files.Read(ctx, path)
		if err != nil {
			return err
		}
		defer file.Close()
		got, err := io.ReadAll(file)
		if err == nil && !bytes.Equal(got, content) {
			return errors.New("the file came back changed")
		}
		return err
	}), a.step(ctx, opSearch, func() error {
		for _, err := range a.client.SearchRecords(ctx, sdk.RecordFilter{SessionID: a.sessionID}) {
			return err
		}
		return errors.New("the session has no records")
	}))
}

// follow starts a job in the background, and streams its output.
func (a *agent) follow(ctx context.Context) error {
	return a.step(ctx, opStream, func() error {
		job, err := a.client.StartProcess(ctx, a.sessionID, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Argv: []string{"seq", "10000"}}})
		if err != nil {
			return err
		}
		stream, err := a.client.Attach(ctx, a.sessionID, job.ID, 0)
		if err != nil {
			return err
		}
		defer stream.Close()
		var output bytes.Buffer
		if _, err = stream.Wait(ctx, &output, io.Discard); err == nil && !bytes.HasSuffix(output.Bytes(), []byte("\n10000\n")) {
			return errors.New("the output is cut short")
		}
		return err
	})
}

// wait is paused while a person answers.
func (a *agent) wait(ctx context.Context) error {
	if err := a.exec(ctx, opExec, "", "touch", "/tmp/kept"); err != nil {
		return err
	} else if err := a.step(ctx, opPause, func() error { _, err := a.client.PauseSession(ctx, a.sessionID, sdk.PauseRequest{}); return err }); err != nil {
		return err
	}
	return a.step(ctx, opResume, func() error {
		if _, err := a.client.ResumeSession(ctx, a.sessionID, sdk.ResumeRequest{}); err != nil {
			return err
		}
		return a.run(ctx, "", "test", "-e", "/tmp/kept")
	})
}
