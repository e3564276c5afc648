package main

import (
	"crypto/rand"
	"io"
	"os"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func denial(f fixtures) seen {
	id, remove := newSession(f.client, sdk.SessionRequest{Policy: "gated"})
	defer remove()
	held := problem(f.client.Exec(ctx, id, shell("echo guarded")))
	must(f.owner.Deny(ctx, held.ApprovalID, sdk.Denial{Decision: sdk.Decision{Reason: "not today"}}))
	refused := problem(f.client.Exec(ctx, id, shell("echo guarded")))
	return seen{
		"forbidden": classify(problem(sdk.Collect(f.client.ListTenants(ctx)))),
		"refused":   classify(refused), "has_reason": strings.Contains(refused.Error(), "not today"),
	}
}

func approval(f fixtures) seen {
	id, remove := newSession(f.client, sdk.SessionRequest{Policy: "gated"})
	defer remove()
	held := problem(f.client.Exec(ctx, id, shell("echo guarded")))
	summary := must(f.owner.GetApproval(ctx, held.ApprovalID)).Action.Summary
	must(f.owner.Approve(ctx, held.ApprovalID, sdk.Consent{}))
	decision := must(f.client.AwaitDecision(ctx, held.ApprovalID)).State
	stdout := must(f.client.Exec(ctx, id, shell("echo guarded"))).Stdout

	patient, holds := must(sdk.FromEnv()), 0
	patient.OnHold = func(held *sdk.Problem) {
		holds++
		must(f.owner.Approve(ctx, held.ApprovalID, sdk.Consent{}))
	}
	waited := must(patient.Exec(ctx, id, shell("echo guarded twice")))
	return seen{"held": classify(held), "summary": summary, "decision": decision, "stdout": stdout, "holds": holds, "waited_stdout": waited.Stdout}
}

func quota(f fixtures) seen {
	small := f.client.WithToken(os.Getenv("SMALL_KEY"))
	_, remove := newSession(small, sdk.SessionRequest{})
	defer remove()
	second := problem(small.CreateSession(ctx, sdk.SessionRequest{}))
	return seen{"second": classify(second), "name": second.Quota.Name, "limit": second.Quota.Limit, "retryable": second.Retryable}
}

func kill(f fixtures) seen {
	doomed := must(f.client.CreateSession(ctx, sdk.SessionRequest{Customer: "doomed"}))
	stream := must(f.client.ExecStream(ctx, doomed.ID, background("sleep 60")))
	must(f.owner.Kill(ctx, sdk.KillRequest{Scope: sdk.KillCustomer, Target: "doomed", KillOrder: sdk.KillOrder{Mode: sdk.ModeDestroy}}))
	observed := seen{
		"stream_kind": classify(problem(stream.Wait(ctx, io.Discard, io.Discard)))["kind"],
		"destroyed":   classify(problem(f.client.Exec(ctx, doomed.ID, shell("true")))),
		"latched":     classify(problem(f.client.CreateSession(ctx, sdk.SessionRequest{Customer: "doomed"}))),
	}
	frozen := must(f.client.CreateSession(ctx, sdk.SessionRequest{}))
	receipt := must(f.client.KillSession(ctx, frozen.ID, sdk.KillOrder{Mode: sdk.ModeQuarantine}))
	observed["quarantined"] = classify(problem(f.client.Exec(ctx, frozen.ID, shell("true"))))
	must(f.owner.LiftKill(ctx, receipt.ID, sdk.Lifting{Then: sdk.ModeDestroy}))
	return observed
}

func events(f fixtures) seen {
	must(f.client.Exec(ctx, f.id, shell("echo recorded")))
	for record, err := range f.owner.FollowRecords(ctx, sdk.RecordFilter{SessionID: f.id, Types: []string{sdk.RecordCommandStart}}, "") {
		check(err)
		return seen{"type": record.Type, "same_session": record.SessionID == f.id}
	}
	panic("there was no event")
}

func administration(f fixtures) seen {
	must(f.owner.PutPolicy(ctx, "saved", []byte("version: 1\ntier: development\n")))
	policy := must(f.owner.GetPolicy(ctx, "saved"))
	must(f.owner.PutSecret(ctx, "token", sdk.SecretRequest{Value: rand.Text(), SecretSettings: sdk.SecretSettings{Hosts: []string{"api.example.test"}}}))
	var secrets []string
	for secret, err := range f.owner.ListSecrets(ctx) {
		secrets = append(secrets, must(secret, err).Name)
	}
	must(f.owner.RevokeSecret(ctx, "token"))

	key := must(f.owner.CreateKey(ctx, must(f.owner.CreateAccount(ctx, sdk.AccountRequest{Name: "robot"})).ID, sdk.KeyRequest{}))
	robot := f.client.WithToken(key.Key)
	me := must(robot.GetMe(ctx)).Name
	check(f.owner.RevokeKey(ctx, key.ID))
	csv, _, _ := strings.Cut(text(f.owner.GetUsageCSV(ctx, sdk.UsageQuery{By: "customer"})), ",")

	task := must(f.client.CreateTask(ctx, sdk.TaskRequest{Purpose: "sample"}))
	check(f.client.EndTask(ctx, task.ID))

	operator := f.client.WithToken(os.Getenv("OPERATOR_TOKEN"))
	tenant := must(operator.CreateTenant(ctx, sdk.TenantRequest{Name: "tenant-" + rand.Text()}))
	tenant = must(operator.ChangeTenant(ctx, tenant.ID, sdk.TenantChange{State: sdk.TenantSuspended}))
	check(operator.DeleteTenant(ctx, tenant.ID))
	return seen{
		"revision": policy.Revision, "document": policy.Document, "secrets": secrets, "me": me, "revoked": classify(problem(robot.GetMe(ctx))),
		"csv": csv, "task": must(f.client.GetTask(ctx, task.ID)).State, "tenant": tenant.State,
	}
}
