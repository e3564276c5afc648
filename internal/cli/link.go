package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) linkCommand() *cobra.Command {
	var request sdk.LinkRequest
	create := &cobra.Command{
		Use: "new SESSION PORT", Short: "Open a link to a port, and print its URL once", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) (err error) {
			if request.Port, err = parsePort(args[1]); err != nil {
				return err
			}
			link, err := client.CreateLink(ctx, args[0], request)
			if err != nil {
				return err
			}
			return a.print(link, link.URL)
		}),
	}
	create.Flags().Var(seconds{&request.TTLSeconds}, "ttl", "close it after this long (default 1h)")
	create.Flags().BoolVar(&request.Public, "public", false, "ask for no token, where the policy makes the port public")
	list := &cobra.Command{
		Use: "ls SESSION", Short: "List a session's open links, newest first", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListLinks(ctx, args[0]), "ID\tPORT\tACCESS\tOWNER\tCREATED\tEXPIRES", func(l sdk.Link) []any {
				return []any{l.ID, l.Port, map[bool]string{true: "public", false: "private"}[l.Public], l.OwnerID, l.CreatedAt, l.ExpiresAt}
			})
		}),
	}
	return group("link", "Reach a session's ports over HTTP and WebSocket", create, list,
		a.removeCommand(asAnyone, "LINK", "Close links, and their connections", (*sdk.Client).DeleteLink))
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}
