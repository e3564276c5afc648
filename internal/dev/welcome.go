package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devissuer"
	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/e2b"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const firstCommand = `python3 -c 'print(6*7)'`

// welcome proves that a sandbox works, and only then says that dev is ready.
func (d *deployment) welcome(ctx context.Context, earlier Env) error {
	env, err := d.credentials(ctx, earlier)
	if err != nil {
		return err
	}
	shown, err := trySandbox(ctx, env)
	// A refusal is something that the user arranged, and needs a running dev to undo.
	if refused, ok := errors.AsType[*sdk.Problem](err); ok && (refused.Status < http.StatusInternalServerError || refused.Code == sdk.CodeNoCapacity) &&
		refused.Code != sdk.CodeSessionEnded && refused.Code != sdk.CodeProgramNotFound {
		shown = "No test sandbox ran: " + refused.Detail + "\n"
	} else if err != nil {
		return fmt.Errorf("the first sandbox did not work: %w", err)
	}
	fmt.Fprintf(d.out,
		"\n%s\nBulkhead is serving at %s\nIts keys are in %s\nTo open the console, follow this link once: %s\n\nIn another terminal, try:\n\n  %s run -- %s\n\n",
		shown, d.url, d.envPath(), d.issuer.Link(), commandName(), firstCommand)
	return d.publishEnv(env)
}

// credentials keeps the last run's keys if they still work.
func (d *deployment) credentials(ctx context.Context, earlier Env) (Env, error) {
	first := tenants.FirstTenant{Name: firstName, Issuer: devissuer.Name, Subject: devissuer.Subject, OwnerName: devissuer.PersonName, Key: earlier.APIKey}
	key, errKey := d.Tenants.Bootstrap(ctx, first)
	first.Account, first.Policy, first.Key = e2b.PolicyName, e2bPolicy, earlier.E2BKey
	e2bKey, errE2B := d.Tenants.Bootstrap(ctx, first)
	token, err := d.issuer.AccessToken()
	return Env{URL: d.url, APIKey: key, AdminToken: token, E2BKey: e2bKey}, cmp.Or(errKey, errE2B, err)
}

// e2bPolicy gives what programs written for E2B expect.
const e2bPolicy = `version: 1
tier: development
sandbox: {root: true}
rules: [{preset: public-internet}]
ports: [{port: 1-65535, public: true}]
volumes: ["*"]
`

func trySandbox(ctx context.Context, env Env) (shown string, err error) {
	client, err := sdk.New(env.URL, env.APIKey)
	if err != nil {
		return "", err
	}
	defer client.HTTP.CloseIdleConnections()
	began := time.Now()
	session, err := client.CreateSession(ctx, sdk.SessionRequest{TimeoutSeconds: 300, Labels: map[string]string{"bulkhead/purpose": "start-up-check"}})
	if err != nil {
		return "", err
	}
	took := time.Since(began)
	const command = firstCommand + " && dmesg | head -n 1"
	result, err := client.Exec(ctx, session.ID, sdk.ExecRequest{Command: command})
	if err := errors.Join(err, client.DeleteSession(ctx, session.ID)); err != nil {
		return "", err
	}
	if result.ExitCode != 0 || !strings.Contains(result.Stdout, "gVisor") {
		return "", fmt.Errorf("`%s` exited with %d and printed %q", command, result.ExitCode, result.Stdout+result.Stderr)
	}
	return fmt.Sprintf("A sandbox started in %d ms and ran:\n\n  $ %s\n  %s\n",
		took.Milliseconds(), command, strings.ReplaceAll(strings.TrimSpace(result.Stdout), "\n", "\n  ")), nil
}

// commandName is how a shell in any directory can run this program.
func commandName() string {
	program, _ := os.Executable()
	if found, err := exec.LookPath("bulkhead"); err == nil {
		if found, _ = filepath.EvalSymlinks(found); found == program {
			return "bulkhead"
		}
	}
	return shellword.Quote(program)
}
