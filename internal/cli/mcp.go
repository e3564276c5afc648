package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// mcpLease is how far ahead the deadline is kept, so that a session ends soon after a `bulkhead mcp` that was killed.
const mcpLease = 10 * time.Minute

func (a *app) mcpCommand() *cobra.Command {
	var request sdk.SessionRequest
	cmd := &cobra.Command{
		Use: "mcp", Short: "Serve a sandbox to a model, over MCP on standard input and output", Args: cobra.NoArgs,
		Long: "Serve a sandbox to a model, over MCP on standard input and output.\n\n" +
			"It creates a session, passes each call on with that session's token alone, and deletes the\n" +
			"session when its client leaves. With a task token in $" + sdk.EnvAPIKey + " and no flags, it uses that as it is.",
		Example: "  bulkhead mcp --allow pip --allow npm",
	}
	cmd.RunE = a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
		me, err := client.GetMe(ctx)
		if err != nil {
			return err
		} else if me.TaskID != "" && reflect.ValueOf(request).IsZero() {
			return relayMCP(ctx, client, time.Until(me.ExpiresAt)/3, func() {})
		}
		session, err := client.CreateSession(ctx, request)
		if err == nil {
			session, err = awaitTurn(ctx, client, session)
		}
		if err != nil {
			return err
		}
		defer release(ctx, client, session.ID)
		noteAuditMode(session)
		note("serving %s", session.ID)
		return relayMCP(ctx, client.WithToken(session.Token), min(mcpLease, time.Until(session.ExpiresAt))/3, func() {
			if _, err := client.ExtendSession(ctx, session.ID, mcpLease); err != nil {
				note("cannot extend %s: %v", session.ID, err)
			}
		})
	})
	a.sessionFlags(cmd, &request)
	return cmd
}

// relayMCP offers the server's own tools. At each interval it calls keep, and renews the token.
func relayMCP(ctx context.Context, client *sdk.Client, interval time.Duration, keep func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for ticks := time.Tick(max(interval, time.Second)); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			keep()
			if _, err := client.RenewToken(ctx); err != nil && ctx.Err() == nil {
				note("cannot renew the token: %v", err)
			}
		}
	}()
	self := &mcp.Implementation{Name: "bulkhead", Version: version.Version}
	endpoint, transport := client.MCP()
	remote, err := mcp.NewClient(self, nil).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: transport, DisableStandaloneSSE: true}, nil)
	if err != nil {
		return err
	}
	defer remote.Close()
	local := mcp.NewServer(self, &mcp.ServerOptions{Instructions: remote.InitializeResult().Instructions})
	for tool, err := range remote.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		local.AddTool(tool, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result, err := remote.CallTool(ctx, &mcp.CallToolParams{Name: call.Params.Name, Arguments: call.Params.Arguments})
			if err != nil {
				return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: unreachable(ctx, client, err)}}}, nil
			}
			return &mcp.CallToolResult{IsError: result.IsError, Content: result.Content}, nil
		})
	}
	if err := local.Run(ctx, &mcp.StdioTransport{}); ctx.Err() == nil {
		return err
	}
	return nil
}

// unreachable asks for the cause of a call that was refused at the door, which the protocol's error leaves out.
func unreachable(ctx context.Context, client *sdk.Client, failure error) string {
	_, err := sdk.Collect(client.ListSessions(ctx, sdk.SessionFilter{States: []string{sdk.StateRunning}}))
	if refusal, refused := errors.AsType[*sdk.Problem](err); refused && !refusal.Retryable {
		return "The sandbox has been stopped: " + refusal.Detail + ". Stop, and tell the user."
	}
	return fmt.Sprintf("The sandbox could not be reached: %v. It may work if you try again shortly.", cmp.Or(err, failure))
}
