// Command inside is the stock Go clients that tests run in a sandbox.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/coder/websocket"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func main() {
	run := map[string]func(context.Context, string, []string) error{"grpc": checkHealth, "websocket": chat, "mcp": callTools}[os.Args[1]]
	if err := run(context.Background(), os.Args[2], os.Args[3:]); err != nil {
		fmt.Println("error:", err)
	}
}

// checkHealth calls, and then streams.
func checkHealth(ctx context.Context, target string, _ []string) error {
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(credentials.NewTLS(nil)))
	if err != nil {
		return err
	}
	health := grpc_health_v1.NewHealthClient(conn)
	for _, service := range []string{"", "none"} {
		reply, err := health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
		fmt.Println(reply.GetStatus(), err)
	}
	watch, err := health.Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err == nil {
		_, err = watch.Recv()
	}
	return err
}

// chat prints what it is sent and sends it back, until the socket breaks.
func chat(ctx context.Context, url string, _ []string) error {
	socket, _, err := websocket.Dial(ctx, url, nil)
	for err == nil {
		var message []byte
		if _, message, err = socket.Read(ctx); err == nil {
			fmt.Println(string(message))
			err = socket.Write(ctx, websocket.MessageText, message)
		}
	}
	return err
}

// callTools takes each call as tool:path, and makes it in a session of its own.
func callTools(ctx context.Context, url string, calls []string) error {
	for _, call := range calls {
		session, err := mcp.NewClient(&mcp.Implementation{Name: "inside"}, nil).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url}, nil)
		if err != nil {
			return err
		}
		tool, path, _ := strings.Cut(call, ":")
		_, err = session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: map[string]string{"path": path}})
		fmt.Println(call, err == nil)
		_ = session.Close()
	}
	return nil
}
