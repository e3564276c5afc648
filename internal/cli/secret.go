package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) secretCommand() *cobra.Command {
	var request sdk.SecretRequest
	var kinds kindFlags
	set := &cobra.Command{
		Use: "set NAME", Short: "Create or rotate a secret, whose value is read from standard input", Args: cobra.ExactArgs(1),
		Example: "  bulkhead secret set collab --host api.collab.example.com < token\n" +
			"  bulkhead secret set ci --kind identity --host api.example.com\n  bulkhead secret set bait --kind decoy < /dev/null\n" +
			"  bulkhead secret set store --kind aws --access-key-id AKIA... --service s3 --host reports.s3.amazonaws.com < key\n" +
			"  bulkhead secret set crm --kind oauth --token-url https://id.example.com/token --client-id agent --scope read --host api.example.com < client-secret\n" +
			"  bulkhead secret set github --kind github-app --app-id 12 --installation-id 34 --repository shop --permission contents=write --host github.com < app.pem",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) (err error) {
			if request.Kind == sdk.SecretGitHubApp && term.IsTerminal(int(os.Stdin.Fd())) {
				// All but the first line of a pasted key would go to the shell.
				return errors.New("give the App's private key on standard input, as in < app.pem")
			} else if request.Kind != sdk.SecretIdentity {
				if request.Value, err = readValue(); err != nil {
					return err
				}
			}
			kinds.addTo(&request)
			saved, err := client.PutSecret(ctx, args[0], request)
			if err != nil {
				return err
			}
			return cmp.Or(a.printFields(saved), saved.Rollout.Err())
		}),
	}
	set.Flags().StringSliceVar(&request.Hosts, "host", nil, "a host, or *.name, that it may be sent to (repeatable)")
	set.Flags().StringVar(&request.Kind, "kind", "", "static, aws, oauth, github-app, identity, routed or decoy (default static)")
	set.Flags().StringVar(&request.Header, "header", "", "the one header that it is filled into (default Authorization)")
	set.Flags().StringVar(&request.Audience, "audience", "", "of OAuth tokens, or of an identity's (for which the default is the first host)")
	set.Flags().BoolVar(&request.AllowOtherCredentials, "allow-other-credentials", false, "let sandboxes send these hosts credentials of their own")
	kinds.register(set.Flags())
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

// kindFlags are those that only one kind of secret takes.
type kindFlags struct {
	aws    sdk.AWSSettings
	oauth  sdk.OAuthSettings
	github sdk.GitHubAppSettings
}

func (k *kindFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&k.aws.AccessKeyID, "access-key-id", "", "aws: the key's ID; the value is its secret, with any session token on a second line")
	flags.StringSliceVar(&k.aws.Regions, "region", nil, "aws: a region that it signs for (repeatable; default any)")
	flags.StringSliceVar(&k.aws.Services, "service", nil, "aws: a service that it signs for (repeatable; default any but those that hand out credentials)")
	flags.StringVar(&k.oauth.TokenURL, "token-url", "", "oauth: the token endpoint; the value is the client secret")
	flags.StringVar(&k.oauth.ClientID, "client-id", "", "oauth: the client's ID")
	flags.StringSliceVar(&k.oauth.Scopes, "scope", nil, "oauth: a scope to ask for (repeatable)")
	flags.StringVar(&k.github.AppID, "app-id", "", "github-app: the App's ID or client ID; the value is its private key")
	flags.Int64Var(&k.github.InstallationID, "installation-id", 0, "github-app: the installation's ID")
	flags.StringSliceVar(&k.github.Repositories, "repository", nil, "github-app: a repository that its tokens reach, without the owner (repeatable)")
	flags.StringToStringVar(&k.github.Permissions, "permission", nil, "github-app: a permission of its tokens, as in contents=write (repeatable)")
	flags.StringVar(&k.github.APIURL, "api-url", "", "github-app: for GitHub Enterprise (default https://api.github.com)")
}

// addTo also sends what is meant for another kind, so that the server refuses it by name.
func (k *kindFlags) addTo(request *sdk.SecretRequest) {
	request.AWS, request.OAuth, request.GitHubApp = unlessZero(k.aws), unlessZero(k.oauth), unlessZero(k.github)
	if app := request.GitHubApp; app != nil {
		// The schema would refuse a null in less helpful words.
		app.Repositories = append([]string{}, app.Repositories...)
		if app.Permissions == nil {
			app.Permissions = map[string]string{}
		}
	}
	if request.Kind == sdk.SecretAWS {
		request.Value, request.SessionToken, _ = strings.Cut(strings.TrimSpace(request.Value), "\n")
	}
}

func unlessZero[Settings any](settings Settings) *Settings {
	if reflect.ValueOf(settings).IsZero() {
		return nil
	}
	return &settings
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
