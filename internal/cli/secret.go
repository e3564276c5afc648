package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) secretCommand() *cobra.Command {
	var request sdk.SecretRequest
	set := &cobra.Command{
		Use: "set NAME", Short: "Create or rotate a secret, whose value is read from standard input", Args: cobra.ExactArgs(1),
		Example: "  bulkhead secret set collab --host api.collab.example.com < token\n" +
			"  bulkhead secret set ci --kind identity --host api.example.com\n  bulkhead secret set aws --kind decoy < /dev/null",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) (err error) {
			if request.Kind != sdk.SecretIdentity {
				if request.Value, err = readValue(); err != nil {
					return err
				}
			}
			saved, err := client.PutSecret(ctx, args[0], request)
			if err != nil {
				return err
			}
			return cmp.Or(a.printFields(saved), saved.Rollout.Err())
		}),
	}
	set.Flags().StringSliceVar(&request.Hosts, "host", nil, "a host, or *.name, that it may be sent to (repeatable)")
	set.Flags().StringVar(&request.Kind, "kind", "", "static, identity, routed or decoy (default static)")
	set.Flags().StringVar(&request.Header, "header", "", "the one header that it is filled into (default Authorization)")
	set.Flags().StringVar(&request.Audience, "audience", "", "of an identity's tokens (default the first host)")
	set.Flags().BoolVar(&request.AllowOtherCredentials, "allow-other-credentials", false, "let sandboxes send these hosts credentials of their own")
	list := &cobra.Command{
		Use: "ls", Short: "List secrets, without their values", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListSecrets(ctx), "NAME\tKIND\tHOSTS\tHEADER\tVERSION\tCHANGED", func(s sdk.Secret) []any {
				return []any{s.Name, s.Kind, s.Hosts, s.Header, s.Version, s.UpdatedAt}
			})
		}),
	}
	show := &cobra.Command{
		Use: "show NAME", Short: "Show a secret, without its value", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetSecret(ctx, args[0]))
		}),
	}
	remove := &cobra.Command{
		Use: "rm NAME", Short: "Revoke a secret, and cut the connections that used it", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showRollout(client.RevokeSecret(ctx, args[0]))
		}),
	}
	return group("secret", "Keep credentials that sandboxes use and never see", set, list, show, remove)
}

// readValue takes no argument, which would be in the shell's history and in ps.
func readValue() (string, error) {
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		fmt.Fprint(os.Stderr, "Value: ")
		defer fmt.Fprintln(os.Stderr)
		value, err := term.ReadPassword(fd)
		return string(value), err
	}
	value, err := io.ReadAll(io.LimitReader(os.Stdin, 64<<10))
	if err == nil && !utf8.Valid(value) {
		err = errors.New("the value is not UTF-8")
	}
	return strings.TrimPrefix(string(value), "\ufeff"), err
}
