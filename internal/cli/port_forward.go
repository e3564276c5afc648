package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/duplex"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// forward is a local address that leads to a port in a sandbox.
type forward struct {
	Address  string `json:"address"`
	Port     uint16 `json:"port"`
	listener *net.TCPListener
}

// lastingRefusals would meet every later connection too.
var lastingRefusals = []string{sdk.CodeForbidden, sdk.CodeUnauthenticated, sdk.CodeNotFound, sdk.CodeSessionEnded, sdk.CodeTaskEnded}

func (a *app) portForwardCommand() *cobra.Command {
	host := "127.0.0.1"
	cmd := &cobra.Command{
		Use: "port-forward SESSION [LOCAL:]PORT...", Short: "Forward local TCP ports to a session",
		Long: "Forward local TCP ports to ports that the session's policy opens, until interrupted.\n" +
			"LOCAL is PORT unless it is given. With 0, or nothing before the colon, a free one is chosen.",
		Example: "  bulkhead port-forward SESSION 8000 15432:5432",
		Args:    cobra.MinimumNArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.portForward(ctx, client, args[0], host, args[1:])
		}),
	}
	cmd.Flags().Var(filled{&host}, "address", "the local `address` to listen on")
	return cmd
}

func (a *app) portForward(ctx context.Context, client *sdk.Client, sessionID, host string, ports []string) error {
	// No port is tried ahead, since a server can take just one connection, and a gate approve just one.
	if session, err := client.GetSession(ctx, sessionID); err != nil && !sdk.HasCode(err, sdk.CodeForbidden) {
		return err
	} else if err == nil && session.EndedAt != nil {
		return fmt.Errorf("the session has ended: %s", session.EndReason)
	}
	var forwards []*forward
	var lines []string
	for _, pair := range ports {
		f, err := listenFor(host, pair)
		if err != nil {
			return err
		}
		defer f.listener.Close()
		forwards, lines = append(forwards, f), append(lines, fmt.Sprintf("%s -> %d", f.Address, f.Port))
	}
	if local, ok := forwards[0].listener.Addr().(*net.TCPAddr); ok && !local.IP.IsLoopback() {
		note("whoever can reach %s can connect in your name", host)
	}
	if err := a.print(forwards, lines...); err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	for _, f := range forwards {
		context.AfterFunc(ctx, func() { _ = f.listener.Close() })
		running.Go(func() error {
			for {
				local, err := f.listener.AcceptTCP()
				if err != nil {
					return err
				}
				running.Go(func() error { return carry(ctx, client, sessionID, f.Port, local) })
			}
		})
	}
	return running.Wait()
}

func listenFor(host, pair string) (*forward, error) {
	local, remote, mapped := strings.Cut(pair, ":")
	if !mapped {
		remote = local
	}
	port, err := parsePort(remote)
	if local = cmp.Or(local, "0"); local != "0" && err == nil {
		_, err = parsePort(local)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; give PORT or LOCAL:PORT", err)
	}
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(host, local))
	if err != nil {
		return nil, fmt.Errorf("--address: %w", err)
	}
	listener, err := net.ListenTCP("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EACCES) {
		return nil, fmt.Errorf("%w; give another as LOCAL:%d, or :%[2]d for a free one", err, port)
	} else if err != nil {
		return nil, err
	}
	return &forward{Address: listener.Addr().String(), Port: port, listener: listener}, nil
}

// carry serves one connection, and fails only if no other could fare better.
func carry(ctx context.Context, client *sdk.Client, sessionID string, port uint16, local *net.TCPConn) error {
	defer local.Close()
	defer context.AfterFunc(ctx, func() { _ = local.Close() })()
	_ = local.SetLinger(0)
	remote, err := client.DialPort(ctx, sessionID, port)
	refusal, refused := errors.AsType[*sdk.Problem](err)
	switch {
	case err == nil:
		_ = duplex.Join(resetUnlessEnded{local}, remote) // the reset tells whom it concerns
	case refused && slices.Contains(lastingRefusals, refusal.Code):
		return err
	case ctx.Err() == nil:
		note("port %d: %v", port, err)
	}
	return nil
}

// resetUnlessEnded keeps an answer that broke off from looking whole. Its linger starts at 0.
type resetUnlessEnded struct{ *net.TCPConn }

func (c resetUnlessEnded) CloseWrite() error {
	return cmp.Or(c.SetLinger(-1), c.TCPConn.CloseWrite())
}
