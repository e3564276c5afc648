package faults

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// testMoving has one worker take up all that another has stored.
func (c *cluster) testMoving(t *testing.T) {
	ctx, client, owner := t.Context(), c.backend(0), c.owner(1)
	must(owner.PutPolicy(ctx, "stateful", []byte("{version: 1, tier: development, volumes: [v], ports: [8000]}")))(t)
	must(client.CreateVolume(ctx, sdk.VolumeRequest{Name: "v", SizeMiB: 8}))(t)
	taken := c.on(t, c.workers[0])
	must(sh(ctx, client, taken, "printf template >file"))(t)
	must(owner.BuildTemplate(ctx, sdk.BuildRequest{Template: "taken", TemplateSource: sdk.TemplateSource{SessionID: taken}}, io.Discard))(t)
	require.NoError(t, client.DeleteSession(ctx, taken))

	session := must(client.CreateSession(ctx, sdk.SessionRequest{Policy: "stateful", Template: "taken", Volumes: []sdk.Attachment{{Name: "v", Path: "/v"}}}))(t)
	must(sh(ctx, client, session.ID, `printf ' volume' >/v/file; python3 -c '
import socket, os
server = socket.create_server(("127.0.0.1", 8000))
os.fork() and exit()
while True:
    server.accept()[0].sendall(b"memory")' >/dev/null 2>&1`))(t)
	must(client.PauseSession(ctx, session.ID, sdk.PauseRequest{}))(t)
	set := func(state string) {
		must(c.operator(0).ChangeWorker(ctx, session.Pool, sdk.WorkerChange{State: state}))(t)
	}
	set(sdk.WorkerCordoned)
	defer set(sdk.WorkerActive)

	moved := must(c.backend(1).ResumeSession(ctx, session.ID, sdk.ResumeRequest{RequireMemory: true}))(t)
	assert.NotEqual(t, session.Pool, moved.Pool)
	assert.Equal(t, "template volume", must(sh(ctx, client, session.ID, "cat file /v/file"))(t))
	for server := range c.servers {
		conn, said := must(c.backend(server).DialPort(ctx, session.ID, 8000))(t), make([]byte, len("memory"))
		must(io.ReadFull(conn, said))(t)
		assert.Equal(t, "memory", string(said))
		_ = conn.Close()
	}
	require.NoError(t, client.DeleteSession(ctx, session.ID))
}
