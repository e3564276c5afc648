package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
)

// step is the session that one instruction runs in.
type step struct {
	*job
	ctx       context.Context
	sessionID string
	// user is root for a step that arranges files, where the policy permits that.
	user string
}

func (j *job) stepRequest() sdk.SessionRequest {
	request := sdk.SessionRequest{
		Policy: j.Policy, Allow: j.Allow, Purpose: "build " + j.Template, Labels: map[string]string{"build": j.id},
		CPUs: j.CPUs, MemoryMiB: max(j.MemoryMiB, 1024), DiskMiB: max(j.DiskMiB, 4096), Processes: max(j.Processes, 512),
	}
	if len(j.under) > 0 && len(j.under[0].Policy.Purposes) > 0 {
		request.Purpose = j.under[0].Policy.Purposes[0]
	}
	return request
}

// change makes the next image of what work changes in a sandbox, unless the same has been done on this one before, under the same policy.
func (j *job) change(ctx context.Context, key []string, asRoot bool, work func(*step) error) error {
	s := j.service
	for _, layer := range j.under {
		key = append(key, layer.Policy.Digest())
	}
	// What anyone but the platform has built must not pass for a shipped template's step.
	if key = append(key, fmt.Sprint(j.caller.IsPlatform())); j.NoCache {
		key = append(key, j.id)
	}
	next := j.image.Derive(key...)
	cached, err := store.Commit(ctx, s.DB, j.caller.Scope(), func(tx *store.Tx) (*templates.Image, error) { return templates.Reuse(tx, next.ID) })
	if j.image = cmp.Or(cached, j.image); cached != nil {
		j.log.say("Cached")
	}
	if cached != nil || err != nil {
		return err
	}
	box, request := &step{job: j, ctx: ctx}, j.stepRequest()
	if asRoot && j.caller.Can(sdk.ActionSessionsRoot) && !slices.ContainsFunc(j.under, func(layer policy.Layer) bool { return !layer.Policy.Sandbox.Root }) {
		request.Sandbox.Root, box.user = true, "0"
	}
	if err := j.patiently(ctx, func() error {
		created, err := s.CreateOn(ctx, j.caller, j.image, request)
		box.sessionID = cmp.Or(created, &sdk.Session{}).ID
		return err
	}); err != nil {
		return err
	}
	defer s.Delete(context.WithoutCancel(ctx), j.caller, box.sessionID) //nolint:errcheck // or else its deadline ends it
	_, _ = s.Extend(ctx, j.caller, box.sessionID, buildTime)            // a quota may allow no more than it has
	if err := work(box); err != nil {
		return err
	} else if err := j.patiently(ctx, func() error { return s.PassLayer(ctx, j.caller, box.sessionID, j.Template) }); err != nil {
		return err
	}
	j.image, err = s.AddLayer(ctx, j.caller, box.sessionID, func(*templates.Image) *templates.Image { return next })
	return err
}

// patiently waits for people, for quota and for room, and says so in the log.
func (j *job) patiently(ctx context.Context, try func() error) error {
	for said := ""; ; time.Sleep(beatTime) {
		err := try()
		refusal, refused := errors.AsType[*sdk.Problem](err)
		if !refused || !refusal.Retryable || ctx.Err() != nil || !slices.Contains([]string{sdk.CodeApprovalRequired, sdk.CodeQuotaExceeded, sdk.CodeNoCapacity}, refusal.Code) {
			return err
		} else if refusal.Detail != said {
			said = refusal.Detail
			j.log.say("Waiting: %s", strings.TrimSpace(said+" "+refusal.ApprovalURL))
		}
	}
}

func (b *step) run(command sdk.ExecRequest) error {
	var output *sessions.Stream
	if err := b.patiently(b.ctx, func() (err error) {
		output, err = b.service.Service.Start(b.ctx, b.caller, b.sessionID, sdk.ProcessRequest{ExecRequest: command}, "")
		return err
	}); err != nil {
		return err
	}
	defer output.Close()
	for {
		switch event, err := output.Next(); {
		case err != nil:
			return err
		case event.Exit == nil:
			b.log.addOutput(event.Data)
		case event.Exit.OOMKilled:
			return errors.New("it ran out of memory; raise memory_mib")
		case event.Exit.ExitCode != 0:
			return fmt.Errorf("it exited with %d; the evidence of %s shows any request that the policy refused", event.Exit.ExitCode, b.sessionID)
		default:
			return nil
		}
	}
}

func (b *step) at(name string) sessions.FileRef {
	return sessions.FileRef{SessionID: b.sessionID, Path: name, User: b.user}
}

// isDirectory follows a link.
func (b *step) isDirectory(name string) (bool, error) {
	_, err := b.service.ListDirectory(b.ctx, b.caller, b.at(name), store.Paging{Limit: 1})
	if sdk.HasCode(err, sdk.CodeFileNotFound) || sdk.HasCode(err, sdk.CodeFileConflict) {
		return false, nil
	}
	return err == nil, err
}

func (b *step) ensureDirectory(name string) (made bool, _ error) {
	if exists, err := b.isDirectory(name); exists || err != nil {
		return false, err
	}
	_, err := b.service.Mkdir(b.ctx, b.caller, b.at(name))
	return true, err
}

// chown has nothing to do without root, where all that a step makes is its user's.
func (b *step) chown(owner string, paths []string) (err error) {
	for batch := range slices.Chunk(paths, 200) {
		if b.user != "" && err == nil {
			err = b.run(sdk.ExecRequest{Argv: append([]string{"chown", "-h", "--", owner}, batch...), User: b.user, Cwd: "/"})
		}
	}
	return err
}
