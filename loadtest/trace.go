package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// build starts five processes for each of its small source files.
const build = `set -e; rm -rf out; mkdir out; cd out
for i in $(seq 60); do
  echo 'package p; func F(a []int) (n int) { for _, x := range a { n += x * N }; return }' | sed "s/N/$i/" > $i.go
  ../compile -p p -o $i.tmp $i.go && mv $i.tmp $i.o && sha256sum $i.o >> sums && rm $i.go
done`

// measureTrace compares two deployments that differ only in that one's runsc is never told to trace.
func measureTrace(ctx context.Context, results *report, traced *devproc.Dev) error {
	return withDev(traced.Program, func(untraced *devproc.Dev) error {
		untraced.Config = "worker: {runtime_dir: " + untraced.Dir + "/runtime}"
		if err := untraced.WrapRunsc("#!/bin/sh\nfor a; do shift; case $a in --pod-init-config=*) ;; *) set -- \"$@\" \"$a\" ;; esac; done\nexec " +
			shellword.Quote(traced.Layout().Runtime.Runsc()) + ` "$@"` + "\n"); err != nil {
			return err
		}
		with, errWith := newBuilder(ctx, traced)
		without, errWithout := newBuilder(ctx, untraced)
		if err := errors.Join(errWith, errWithout); err != nil {
			return err
		}
		ours, bare, err := alternate(15, with(build), without(build))
		results.expect("trace", results.compare("trace", "ms", ours, bare), 1.05)
		return err
	})
}

// alternate returns the median time of each, in milliseconds. They take turns, so
// that noise on the machine reaches both alike.
func alternate(rounds int, first, second func() error) (float64, float64, error) {
	medians, err := inTurn(rounds, 0, first, second)
	if err != nil {
		return 0, 0, err
	}
	return medians[0], medians[1], nil
}

// newBuilder starts a session that has Go's compiler, and returns a way to run scripts in it.
func newBuilder(ctx context.Context, dev *devproc.Dev) (func(script string) func() error, error) {
	path, errPath := devproc.GoCompiler()
	compiler, errOpen := os.ReadFile(path)
	if err := errors.Join(errPath, errOpen, dev.Start()); err != nil {
		return nil, err
	}
	session, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{})
	if err != nil {
		return nil, err
	}
	_, err = dev.Client.Files(session.ID).Write(ctx, "compile", bytes.NewReader(compiler), 0o755)
	return func(script string) func() error {
		return func() error {
			_, err := shell(ctx, dev.Client, session.ID, script)
			return err
		}
	}, err
}

// shell returns the output of a command that must succeed.
func shell(ctx context.Context, client *sdk.Client, sessionID, command string) (string, error) {
	result, err := client.Exec(ctx, sessionID, sdk.ExecRequest{Command: command})
	if err != nil {
		return "", err
	} else if result.ExitCode != 0 {
		return "", fmt.Errorf("status %d: %s", result.ExitCode, result.Stderr)
	}
	return result.Stdout, nil
}
