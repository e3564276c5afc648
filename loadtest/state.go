package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	pauseRounds = 9
	forkRounds  = 7
	smallHolder = 10 // megabytes
)

// holder keeps megabytes that do not compress. When asked, it reads them all and says whether they are as they were.
const holder = `import os, sys, time, zlib
data = os.urandom(int(sys.argv[1]) * 1000000)
checksum = zlib.crc32(data)
while True:
    time.sleep(0.05)
    if os.path.exists("/tmp/asked") and zlib.crc32(data) == checksum:
        os.remove("/tmp/asked")`

// markSandbox is run once, so that a sandbox that has booted anew, and has a new holder, cannot pass for a restored one.
var markSandbox = []string{"/usr/bin/touch", "/tmp/marked"}

var askHolder = []string{"/usr/bin/timeout", "60", "/bin/sh", "-ec", "test -e /tmp/marked; : >/tmp/asked; while [ -e /tmp/asked ]; do /bin/sleep 0.05; done"}

func holding(megabytes int) []string {
	return []string{"/usr/bin/python3", "-ISc", holder, fmt.Sprint(megabytes)}
}

// pausable is one sandbox with a holder in it.
type pausable struct {
	pause, resume, execTrue func() error
	// check fails unless the holder runs, with its memory whole. That also ends any loading in the background.
	check                          func() error
	pauses, resumes, firstCommands []float64
}

func (p *pausable) sample() error {
	for _, step := range []struct {
		run   func() error
		times *[]float64
	}{{p.pause, &p.pauses}, {p.resume, &p.resumes}} {
		syscall.Sync() // so that neither side pays for what the other left unwritten
		began := time.Now()
		if err := step.run(); err != nil {
			return err
		}
		*step.times = append(*step.times, since(began))
	}
	began := time.Now()
	err := p.execTrue()
	p.firstCommands = append(p.firstCommands, p.resumes[len(p.resumes)-1]+since(began))
	return errors.Join(err, p.check())
}

func (g governed) createHolder(ctx context.Context, megabytes int) (string, error) {
	id, err := g.create(ctx)
	if err != nil {
		return "", err
	}
	_, err = g.client.StartProcess(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Argv: holding(megabytes), TimeoutSeconds: 900}})
	_, errMark := g.client.Exec(ctx, id, sdk.ExecRequest{Argv: markSandbox})
	return id, errors.Join(err, errMark)
}

func (g governed) checkHolder(ctx context.Context, id string) error {
	result, err := g.client.Exec(ctx, id, sdk.ExecRequest{Argv: askHolder})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("the holder in %s has lost its memory", id)
	}
	return err
}

func (g governed) pausable(ctx context.Context, id string) *pausable {
	return &pausable{
		pause: func() error { _, err := g.client.PauseSession(ctx, id, sdk.PauseRequest{}); return err },
		resume: func() error {
			_, err := g.client.ResumeSession(ctx, id, sdk.ResumeRequest{RequireMemory: true})
			return err
		},
		execTrue: func() error { return g.execTrue(ctx, id) },
		check:    func() error { return g.checkHolder(ctx, id) },
	}
}

func (b *bare) pausable(ctx context.Context, id string) *pausable {
	return &pausable{
		pause:    func() error { return b.pause(ctx, id) },
		resume:   func() error { return b.resume(ctx, id) },
		execTrue: func() error { return b.execTrue(ctx, id) },
		check:    func() error { return errors.Join(b.exec(ctx, id, askHolder...), os.RemoveAll(b.checkpointDir(id))) },
	}
}

func measurePauses(ctx context.Context, results *report, ours governed, bare *bare, megabytes int, atMost float64) (err error) {
	ourID, err := ours.createHolder(ctx, megabytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ours.remove(context.WithoutCancel(ctx), ourID)) }()
	bareID, err := bare.createWith(ctx, holding(megabytes)...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bare.remove(context.WithoutCancel(ctx), bareID)) }()
	our, their := ours.pausable(ctx, ourID), bare.pausable(ctx, bareID)
	err = errors.Join(bare.exec(ctx, bareID, markSandbox...), our.check(), their.check())
	for round := 0; round < pauseRounds && err == nil; round++ {
		err = errors.Join(our.sample(), their.sample())
	}
	if err != nil {
		return err
	}
	pause, resume := fmt.Sprintf("pause_%dmb", megabytes), fmt.Sprintf("resume_%dmb", megabytes)
	results.expect(pause, results.compare(pause, "ms", median(our.pauses), median(their.pauses)), atMost)
	results.expect(resume, results.compare(resume, "ms", median(our.resumes), median(their.resumes)), atMost)
	if megabytes == smallHolder {
		results.expect("resume", results.compare("resume", "ms", median(our.firstCommands), median(their.firstCommands)), 1)
	}
	return nil
}

// fork returns the milliseconds until all copies run.
func (g governed) fork(ctx context.Context, id string, count int) (float64, error) {
	began := time.Now()
	forks, err := g.client.ForkSession(ctx, id, sdk.ForkRequest{Count: count})
	if err != nil {
		return 0, err
	}
	took := since(began)
	for _, copied := range forks.All() {
		err = errors.Join(err, g.checkHolder(ctx, copied.ID), g.remove(ctx, copied.ID))
	}
	return took, err
}

func measureForks(ctx context.Context, results *report, ours governed) error {
	id, err := ours.createHolder(ctx, smallHolder)
	if err != nil {
		return err
	} else if err := ours.checkHolder(ctx, id); err != nil {
		return err
	}
	times := map[int][]float64{}
	for range forkRounds {
		for _, count := range []int{1, 10} {
			took, err := ours.fork(ctx, id, count)
			if err != nil {
				return err
			}
			times[count] = append(times[count], took)
		}
	}
	one, ten := median(times[1]), median(times[10])
	fmt.Printf("%-16s %9.2f ms against %9.2f for one: %.2f\n", "ten_forks", ten, one, ten/one)
	results.Figures["one_fork_ms"], results.Figures["ten_forks_ms"], results.Ratios["ten_forks"] = one, ten, ten/one
	results.expect("ten_forks", ten/one, 5)
	return ours.remove(ctx, id)
}

// warmUp gets past a deployment's first pause, after which it copies the base image to its blob store once.
// What is left of that when the blob appears is over before the bare side has imported the image.
func warmUp(ctx context.Context, ours governed, dev *devproc.Dev) error {
	id, err := ours.createHolder(ctx, 1)
	if err != nil {
		return err
	} else if err := errors.Join(ours.pausable(ctx, id).sample(), ours.remove(ctx, id)); err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		if copied, _ := filepath.Glob(filepath.Join(dev.DataDir(), "server", "blobs", "bas_*", "blb_*")); copied != nil {
			return nil
		}
	}
	return errors.New("the base image was not copied to the blob store")
}

func measureState(ctx context.Context, results *report, dev *devproc.Dev) error {
	steps, err := newStepClock(ctx, dev)
	if err := cmp.Or(err, dev.Start()); err != nil {
		return err
	}
	ours := governed{dev.Client}
	if err := warmUp(ctx, ours, dev); err != nil {
		return err
	}
	bare, err := newBare(ctx, dev.Layout())
	if err != nil {
		return err
	}
	defer bare.close()
	if _, err := steps.lap(ctx, "restore"); err != nil {
		return err
	} else if err := measurePauses(ctx, results, ours, bare, smallHolder, 1.3); err != nil {
		return err
	} else if err := steps.note(ctx, results, "restore"); err != nil {
		return err
	} else if err := measurePauses(ctx, results, ours, bare, 300, 2); err != nil {
		return err
	}
	return measureForks(ctx, results, ours)
}
