package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const buildTime = time.Hour

// job is a build on the server that runs it.
type job struct {
	sdk.BuildRequest
	service *Service
	id      string
	// aliases are the template's further names.
	aliases []string
	caller  *tenants.Caller
	file    *dockerfile
	// under is the policy of its steps, as it stood at the start.
	under policy.Stack
	log   log

	// image is what the instructions so far have made, and args their variables that stay out of it.
	image   *templates.Image
	args    map[string]string
	context *buildContext
}

func (s *Service) plan(ctx context.Context, caller *tenants.Caller, id string, request sdk.BuildRequest) (j *job, err error) {
	j = &job{BuildRequest: request, service: s, id: id, caller: caller, args: map[string]string{}}
	sources := slices.DeleteFunc([]string{j.Image, j.Archive, j.Dockerfile, j.SessionID}, func(source string) bool { return source == "" })
	switch {
	case len(sources) != 1:
		return nil, problem.Invalid("image", "give exactly one of image, archive, dockerfile and session_id")
	case j.Dockerfile == "" && (j.Context != "" || len(j.Args) > 0 || len(j.Allow) > 0 || j.Policy != ""):
		return nil, problem.Invalid("dockerfile", "context, args, policy and allow are only for a Dockerfile")
	case j.RegistrySecret != "" && j.Image+j.Dockerfile == "":
		return nil, problem.Invalid("registry_secret", "is only for image, or a Dockerfile's FROM")
	case strings.Contains(j.StartCommand+j.ReadyCommand, "\x00"):
		return nil, problem.Invalid("start_command", "it and ready_command must not contain a NUL byte")
	case len(strings.Join(slices.Collect(maps.Values(j.Args)), "")) > maxExpanded/8:
		return nil, problem.Invalid("args", "their values come to more than %d KiB", maxExpanded/8>>10)
	case j.Dockerfile != "":
		if j.file, err = parseDockerfile(j.Dockerfile); err == nil {
			j.under, err = s.PolicyOf(ctx, caller, j.stepRequest())
		}
	}
	if upload := cmp.Or(j.Archive, j.Context); upload != "" && err == nil {
		_, err = store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (string, error) {
			return templates.FindUpload(tx, map[bool]string{true: "archive", false: "context"}[j.Archive != ""], upload)
		})
	}
	return j, err
}

func (j *job) run() {
	s := j.service
	limited, stop := context.WithTimeoutCause(s.stopping, buildTime, fmt.Errorf("it took longer than %s", buildTime))
	defer stop()
	ctx, cancel := context.WithCancelCause(limited)
	var reporting sync.WaitGroup
	reporting.Go(func() { cancel(j.report(ctx)) })
	err := j.make(ctx)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	cancel(nil)
	reporting.Wait()
	ctx, rest := context.WithoutCancel(ctx), j.log.take()
	if err == nil {
		err = s.DB.Update(ctx, j.caller.Scope(), func(tx *store.Tx) error {
			if err := cmp.Or(tenants.LockActive(tx), j.requireWanted(tx)); err != nil {
				return err
			}
			_, err := store.Change[build](tx, store.Set{"state": sdk.BuildSucceeded, "image": j.image.Digest, "finished_at": store.Now()}, store.ByID(j.id))
			return cmp.Or(err, j.storeLog(tx, rest), s.Templates.PutAs(tx, j.caller, j.id, j.BuildRequest, j.image, append(j.aliases, j.Template)))
		})
	}
	if err == nil {
		return
	} else if err := s.DB.Update(ctx, j.caller.Scope(), func(tx *store.Tx) error {
		return cmp.Or(j.storeLog(tx, rest), s.fail(tx, j.id, j.caller.Actor(), reason(err)))
	}); err != nil {
		s.Log.Warn("cannot close a build that has failed", "build", j.id, "error", err)
	}
}

// reason leaves a problem's code out.
func reason(err error) string {
	if refusal, ok := errors.AsType[*sdk.Problem](err); ok {
		return strings.Replace(err.Error(), refusal.Error(), refusal.Detail, 1)
	}
	return err.Error()
}

func (j *job) make(ctx context.Context) (err error) {
	s := j.service
	switch {
	case j.Image != "":
		err = j.pull(ctx, j.Image)
	case j.Archive != "":
		j.image, err = s.Templates.Import(ctx, j.caller, j.Archive)
	case j.SessionID != "":
		j.image, err = s.AddLayer(ctx, j.caller, j.SessionID, func(parent *templates.Image) *templates.Image { return parent.Derive(j.id) })
	default:
		err = j.follow(ctx)
	}
	if err == nil {
		// A layer that is malformed or too large is then refused now, and not at the first create.
		j.log.say("Unpacking %s on a worker", j.image.Digest)
		_, err = s.Templates.Fetch(ctx, j.caller.TenantID, j.image, sdk.Prefetch{Workers: 1})
	}
	return err
}

func (j *job) pull(ctx context.Context, reference string) (err error) {
	j.image, err = j.service.Templates.Resolve(ctx, j.caller, templates.Pull{Reference: reference, Secret: j.RegistrySecret, Under: j.under, Fresh: true})
	if err == nil {
		j.log.say("%s is %s", reference, j.image.Lineage.Origin)
	}
	return err
}
