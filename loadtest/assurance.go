package main

import (
	"context"
	"fmt"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func measureAssurance(ctx context.Context, r *report, dev *devproc.Dev) error {
	if err := dev.Start(); err != nil {
		return err
	}
	began := time.Now()
	run, err := dev.Client.StartRun(ctx, sdk.RunRequest{})
	if err != nil {
		return err
	} else if run, err = dev.Client.AwaitRun(ctx, run.ID, nil); err != nil {
		return err
	} else if !run.Passed {
		return fmt.Errorf("the built-in claim did not pass: %v", run.Reasons)
	}
	r.Figures["assure_probes"] = float64(len(run.Probes))
	r.expect("assure_seconds", time.Since(began).Seconds(), 60)
	return nil
}
