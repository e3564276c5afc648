package builds

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (j *job) follow(ctx context.Context) error {
	defer func() { j.context.close() }()
	var global map[string]string
	for i, in := range j.file.instructions {
		j.log.say("[%d/%d] %s", i+1, len(j.file.instructions), in.text)
		var err error
		switch in.name {
		case "ARG":
			err = j.declare(in, global)
		case "FROM":
			err = j.from(ctx, in)
			global, j.args = j.args, map[string]string{}
		case "RUN":
			err = j.runCommand(ctx, in)
		case "COPY":
			err = j.copyFiles(ctx, in)
		case "WORKDIR":
			err = j.enter(ctx, in)
		default:
			err = j.configure(ctx, in)
		}
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", in.line, in.name, err)
		}
	}
	return nil
}

// variables are the ARGs so far, and over them the image's environment.
func (j *job) variables() map[string]string {
	all := maps.Clone(j.args)
	for _, entry := range cmp.Or(j.image, &templates.Image{}).Config.Env {
		name, value, _ := strings.Cut(entry, "=")
		all[name] = value
	}
	return all
}

func (j *job) expand(words ...string) ([]string, error) {
	return j.file.expand(j.variables(), words...)
}

// declare takes a value from the request, or else its default, or else an ARG from before FROM.
func (j *job) declare(in instruction, global map[string]string) error {
	for _, word := range in.words {
		name, fallback, defaulted := strings.Cut(word, "=")
		expanded, err := j.expand(fallback)
		if err != nil {
			return err
		} else if value, given := j.Args[name]; given {
			j.args[name] = value
		} else if defaulted {
			j.args[name] = expanded[0]
		} else if value, declared := global[name]; declared {
			j.args[name] = value
		}
	}
	return nil
}

// from takes a template's name before a registry's image.
func (j *job) from(ctx context.Context, in instruction) error {
	s := j.service
	words, err := j.expand(in.words[0])
	if err != nil {
		return err
	} else if words[0] == "scratch" {
		return errors.New("scratch is not supported; make the template from an archive")
	}
	find := func(tx *store.Tx) (*templates.Image, error) {
		_, image, err := templates.Find(tx, words[0])
		if words[0] != sdk.TemplateBase {
			return image, err
		}
		ground, err := templates.AnyGround(tx, j.tier())
		if err != nil {
			return nil, err
		}
		return s.Templates.OnBase(tx, ground)
	}
	if j.image, err = store.Commit(ctx, s.DB, j.caller.Scope(), find); sdk.HasCode(err, sdk.CodeNotFound) {
		return j.pull(ctx, words[0])
	} else if j.image != nil || err != nil {
		return err
	}
	j.log.say("Waiting for %s, which is built on first use", words[0])
	wait, err := s.buildShipped(ctx, j.caller, words[0])
	if err == nil {
		err = wait(ctx)
	}
	if err == nil {
		j.image, err = store.Commit(ctx, s.DB, j.caller.Scope(), find)
	}
	if j.image == nil {
		return cmp.Or(err, errors.New("the template was deleted meanwhile"))
	}
	return err
}

func (j *job) tier() string { return j.under[len(j.under)-1].Policy.Tier }

// configure is for ENV and USER, which change no file.
func (j *job) configure(ctx context.Context, in instruction) error {
	words, err := j.expand(in.words...)
	if err != nil {
		return err
	}
	next := j.image.Derive(append([]string{in.name}, words...)...)
	if in.name == "USER" {
		next.Config.User = words[0]
		return j.add(ctx, next)
	}
	for pair := range slices.Chunk(words, 2) {
		others := slices.DeleteFunc(next.Config.Env, func(entry string) bool { return strings.HasPrefix(entry, pair[0]+"=") })
		next.Config.Env = append(others, strings.Join(pair, "="))
	}
	return j.add(ctx, next)
}

func (j *job) add(ctx context.Context, next *templates.Image) (err error) {
	if err := oci.CheckConfig(next.Config); err != nil {
		return err
	}
	j.image, err = store.Commit(ctx, j.service.DB, j.caller.Scope(), func(tx *store.Tx) (*templates.Image, error) {
		return j.service.Templates.Add(tx, tenants.Holder{IdentityID: j.caller.ID}, next)
	})
	return err
}

func (j *job) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", j.image.Config.WorkingDir, name)
}

// enter makes the directory if it is missing, for the image's user.
func (j *job) enter(ctx context.Context, in instruction) error {
	words, err := j.expand(in.words...)
	if err != nil {
		return err
	}
	dir, owner := j.absolute(words[0]), j.image.Config.User
	if err := j.change(ctx, []string{in.name, dir}, true, func(box *step) error {
		made, err := box.ensureDirectory(dir)
		if made && err == nil && !templates.IsRoot(owner) {
			err = box.chown(owner, []string{dir})
		}
		return err
	}); err != nil {
		return err
	}
	next := j.image.Derive(in.name, dir)
	next.Config.WorkingDir = dir
	return j.add(ctx, next)
}

func (j *job) runCommand(ctx context.Context, in instruction) error {
	command := sdk.ExecRequest{Command: in.words[0], User: in.flags["user"], Env: map[string]string{}}
	if in.argv {
		command.Command, command.Argv = "", in.words
	}
	variables := j.variables()
	for name := range j.args {
		command.Env[name] = variables[name]
	}
	key, err := json.Marshal(command)
	if err != nil {
		return err
	}
	return j.change(ctx, []string{in.name, string(key)}, command.User != "", func(box *step) error { return box.run(command) })
}
