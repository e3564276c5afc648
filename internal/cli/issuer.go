package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) issuerCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls", Short: "List issuers", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListIssuers(ctx), "NAME\tURL\tAUDIENCE\tCLIENT\tRULES\tREDIRECT URI", func(i sdk.Issuer) []any {
				return []any{i.Name, i.URL, i.Audience, i.ClientID, len(i.Rules), i.RedirectURI}
			})
		}),
	}
	remove := a.removeCommand(asPerson, "NAME", "Stop trusting issuers, and end their sign-ins", (*sdk.Client).DeleteIssuer)
	return group("issuer", "Manage the identity providers that the tenant trusts", a.issuerSet(), list, remove)
}

func (a *app) issuerSet() *cobra.Command {
	var settings sdk.IssuerSettings
	var secretPath string
	cmd := &cobra.Command{
		Use: "set NAME --url URL --audience AUDIENCE", Short: "Add or replace an OpenID Connect issuer", Args: cobra.ExactArgs(1),
		Long: "Add an OpenID Connect issuer, or replace all of its settings and rules. A client secret that\n" +
			"is left out stays, as long as the URL and the client ID do.",
		Example: "  bulkhead issuer set sso --url https://sso.example.com/realms/acme --audience bulkhead \\\n" +
			`    --rule '{"claims":{"groups":"engineers"},"role":"developer"}'`,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) (err error) {
			if secretPath != "" {
				if settings.ClientSecret, err = readSecret(secretPath); err != nil {
					return fmt.Errorf("--client-secret-file: %w", err)
				}
			}
			return a.show(client.PutIssuer(ctx, args[0], settings))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&settings.URL, "url", "", "the issuer, exactly as in its tokens' iss")
	flags.StringVar(&settings.Audience, "audience", "", "what a bearer token's aud must include")
	flags.StringVar(&settings.ClientID, "client-id", "", "Bulkhead's client there, if people sign in through it")
	// The secret itself is no flag, since other users can read a command line.
	flags.StringVar(&secretPath, "client-secret-file", "", "read the client's secret from this file, or - for standard input")
	flags.StringSliceVar(&settings.Scopes, "scopes", nil, "asked for at sign-in, besides openid (default profile,email)")
	flags.StringVar(&settings.CustomerClaim, "customer-claim", "", "the claim that names a person's customer, so that their approvals can be relayed")
	flags.Func("rule", "claims, and the role, group or service_account that they give, as `JSON` (repeatable)", func(text string) error {
		rule, err := parseRule(text)
		settings.Rules = append(settings.Rules, rule)
		return err
	})
	_ = cmd.MarkFlagRequired("url")
	_ = cmd.MarkFlagRequired("audience")
	return cmd
}

// parseRule is strict, since a rule whose claims were misspelt away would match more.
func parseRule(text string) (rule sdk.ClaimRule, _ error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&rule); err != nil {
		return rule, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return rule, errors.New("it must be one JSON object")
	}
	return rule, nil
}

func readSecret(path string) (secret string, err error) {
	var content []byte
	if path == "-" {
		content, err = bounded.ReadAll(os.Stdin, 1)
	} else {
		content, err = bounded.ReadFile(path, 1)
	}
	if secret = strings.TrimSpace(string(content)); err == nil && secret == "" {
		err = errors.New("it is empty")
	}
	return secret, err
}
