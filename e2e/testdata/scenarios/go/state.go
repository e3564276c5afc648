package main

import (
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func retryCreate(f fixtures) seen {
	labels := map[string]string{"scenario": "retry"}
	created := must(f.proxied.CreateSession(ctx, sdk.SessionRequest{Labels: labels}))
	all := must(sdk.Collect(f.client.ListSessions(ctx, sdk.SessionFilter{Labels: labels})))
	check(f.client.DeleteSession(ctx, created.ID))
	return seen{"state": created.State, "sessions": len(all)}
}

func pauseResume(f fixtures) seen {
	id, remove := newSession(f.client, sdk.SessionRequest{})
	defer remove()
	write(f.client.Files(id), "note", "kept")
	return seen{
		"paused":    must(f.client.PauseSession(ctx, id, sdk.PauseRequest{})).State,
		"meanwhile": classify(problem(f.client.Exec(ctx, id, shell("true")))),
		"resumed":   must(f.client.ResumeSession(ctx, id, sdk.ResumeRequest{})).State,
		"note":      text(f.client.Files(id).Read(ctx, "note")),
	}
}

func snapshotFork(f fixtures) seen {
	id, remove := newSession(f.client, sdk.SessionRequest{})
	defer remove()
	write(f.client.Files(id), "note", "first")
	snapshot := must(f.client.CreateSnapshot(ctx, id, sdk.SnapshotRequest{}))
	write(f.client.Files(id), "note", "second")
	noteOf := func(session *sdk.Session) string {
		defer func() { check(f.client.DeleteSession(ctx, session.ID)) }()
		return text(f.client.Files(session.ID).Read(ctx, "note"))
	}
	observed := seen{
		"fork":          noteOf(&must(f.client.ForkSession(ctx, id, sdk.ForkRequest{})).Session),
		"from_snapshot": noteOf(must(f.client.CreateSession(ctx, sdk.SessionRequest{Snapshot: snapshot.ID}))),
	}
	changes := must(sdk.Collect(f.client.ListChangedFiles(ctx, snapshot.ID)))
	observed["changes_have_note"] = slices.ContainsFunc(changes, func(c sdk.ChangedFile) bool { return strings.HasSuffix(c.Path, "/note") })
	check(f.client.DeleteSnapshot(ctx, snapshot.ID))
	return observed
}

// inScope runs body in a session's scope, and returns what it panicked with.
func inScope(client *sdk.Client, body func(id string)) (id string, failure any) {
	defer func() { failure = recover() }()
	check(client.WithSession(ctx, sdk.SessionRequest{}, func(session *sdk.Session) error {
		id = session.ID
		body(id)
		return nil
	}))
	return id, nil
}

func scopeExit(f fixtures) seen {
	normal, _ := inScope(f.client, func(string) {})
	failed, failure := inScope(f.client, func(string) { panic("boom") })
	return seen{
		"normal": must(f.client.GetSession(ctx, normal)).EndReason, "failed": must(f.client.GetSession(ctx, failed)).EndReason, "error": failure,
	}
}

func scopeQuarantine(f fixtures) seen {
	var kills []string
	quarantine := func(id string) {
		kills = append(kills, must(f.owner.KillSession(ctx, id, sdk.KillOrder{Mode: sdk.ModeQuarantine})).ID)
	}
	normal, unexpected := inScope(f.owner, quarantine)
	if unexpected != nil {
		panic(unexpected)
	}
	failed, failure := inScope(f.owner, func(id string) {
		quarantine(id)
		panic("boom")
	})
	observed := seen{
		"normal": must(f.owner.GetSession(ctx, normal)).State, "failed": must(f.owner.GetSession(ctx, failed)).State, "error": failure,
	}
	for _, id := range kills {
		must(f.owner.LiftKill(ctx, id, sdk.Lifting{Then: sdk.ModeDestroy}))
	}
	return observed
}
