// This program carries out ../scenarios.yaml through the Go SDK.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type seen = map[string]any

// fixtures are what a scenario starts with.
type fixtures struct {
	client, proxied, owner *sdk.Client
	// id is the shared session's.
	id    string
	files sdk.Files
}

var (
	ctx       = context.Background()
	scenarios = map[string]func(fixtures) seen{
		"exec": execute, "stream_resume": streamResume, "attach": attach, "retry_exec": retryExec,
		"stdin": stdin, "signal": signal, "terminal": terminal,
		"files": files, "directories": directories, "watch": watch, "paging": paging, "ports": ports,
		"code": code, "code_contexts": codeContexts, "code_resume": codeResume,
		"retry_create": retryCreate, "pause_resume": pauseResume, "snapshot_fork": snapshotFork,
		"scope_exit": scopeExit, "scope_quarantine": scopeQuarantine,
		"denial": denial, "approval": approval, "quota": quota, "kill": kill, "events": events, "administration": administration,
	}
)

func main() {
	client := must(sdk.FromEnv())
	id, remove := newSession(client, sdk.SessionRequest{Policy: "open"})
	defer remove()
	for _, name := range os.Args[1:] {
		f := fixtures{client: client, owner: client.WithToken(os.Getenv("OWNER_TOKEN")), id: id, files: client.Files(id)}
		if url := os.Getenv("PROXY_" + strings.ToUpper(name)); url != "" {
			f.proxied = must(sdk.New(url, os.Getenv(sdk.EnvAPIKey)))
		}
		check(json.NewEncoder(os.Stdout).Encode(run(name, f)))
	}
}

func run(name string, f fixtures) (line seen) {
	line = seen{"scenario": name}
	defer func() {
		if failure := recover(); failure != nil {
			line["failure"] = fmt.Sprint(failure)
		}
	}()
	scenario, known := scenarios[name]
	if !known {
		panic("there is no such scenario")
	}
	line["observed"] = scenario(f)
	return line
}

// check and must end a scenario, whose failure run reports.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[Value any](value Value, err error) Value {
	check(err)
	return value
}

// problem is the refusal that a call must end in.
func problem[Value any](_ Value, err error) *sdk.Problem {
	found, ok := errors.AsType[*sdk.Problem](err)
	if !ok {
		panic(fmt.Sprintf("the call ended in %v, not in a problem", err))
	}
	return found
}

var kinds = map[string]error{"denied": sdk.ErrDenied, "pending": sdk.ErrApprovalRequired, "quota": sdk.ErrQuotaExceeded, "killed": sdk.ErrKilled}

// classify names every kind that matches, so that an error of two kinds shows.
func classify(p *sdk.Problem) seen {
	var matching []string
	for name, kind := range kinds {
		if errors.Is(p, kind) {
			matching = append(matching, name)
		}
	}
	return seen{"kind": cmp.Or(strings.Join(matching, "+"), "other"), "code": p.Code}
}

func newSession(client *sdk.Client, request sdk.SessionRequest) (id string, remove func()) {
	id = must(client.CreateSession(ctx, request)).ID
	return id, func() { must(client.ReleaseSession(ctx, id)) }
}

func text(body io.ReadCloser, err error) string {
	check(err)
	defer body.Close()
	return string(must(io.ReadAll(body)))
}
