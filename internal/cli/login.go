package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) loginCommand() *cobra.Command {
	var url, invitation string
	cmd := &cobra.Command{
		Use: "login", Short: "Sign in through a browser", Args: cobra.NoArgs,
		Long: "Sign in through a browser, on this machine or another. With --tenant, the page offers that\n" +
			"tenant's identity providers, and later commands act in that tenant.",
		RunE: func(cmd *cobra.Command, _ []string) error { return a.login(cmd.Context(), url, invitation) },
	}
	cmd.Flags().StringVar(&url, "url", "", "the server (default $"+sdk.EnvURL+", the last login's, or a local dev)")
	cmd.Flags().StringVar(&invitation, "invitation", "", "accept the invitation with this code")
	return cmd
}

func (a *app) login(ctx context.Context, url, invitation string) error {
	path, err := loginPath()
	if err != nil {
		return err
	}
	earlier, _ := readLogin() // a damaged one is replaced
	if url = cmp.Or(url, os.Getenv(sdk.EnvURL), earlier.URL); url == "" {
		env, err := dev.Discover()
		if err != nil {
			return fmt.Errorf("%w; name a server with --url", err)
		}
		url = env.URL
	}
	if !earlier.isFor(url) {
		earlier.Tenant = ""
	}
	client, err := a.newClient(url, "", earlier.Tenant)
	if err != nil {
		return err
	}
	signIn, err := client.Login(ctx, func(page, code string) {
		note("open %s", page)
		note("check that it shows the code %s", code)
	})
	if err != nil {
		return err
	}
	// Saved first, so that a bad invitation does not cost the sign-in.
	login := savedLogin{URL: url, Token: signIn.Token, ExpiresAt: signIn.ExpiresAt, Tenant: client.Tenant}
	if err := login.save(path); err != nil {
		return err
	}
	client = client.WithToken(signIn.Token)
	if invitation != "" {
		member, err := client.AcceptInvitation(ctx, invitation)
		if err != nil {
			return fmt.Errorf("signed in, but the invitation was not accepted: %w", err)
		}
		login.Tenant, client.Tenant = member.TenantID, member.TenantID
		if err := login.save(path); err != nil {
			return err
		}
	}
	if os.Getenv(sdk.EnvAPIKey) != "" {
		note("%s is set, and is used in place of this login", sdk.EnvAPIKey)
	}
	return a.show(client.GetMe(ctx))
}

func (a *app) logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "End the saved login", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := loginPath()
			if err != nil {
				return err
			}
			login, _ := readLogin() // a damaged one is deleted
			if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			if login.Token == "" || login.expired() {
				return nil
			}
			client, err := sdk.New(login.URL, login.Token)
			if err == nil {
				err = client.SignOut(cmd.Context())
			}
			if err != nil && !sdk.HasCode(err, sdk.CodeUnauthenticated) {
				return fmt.Errorf("the login is deleted here, but the server may accept it until %s: %w", cell(login.ExpiresAt), err)
			}
			return nil
		},
	}
}

func (a *app) whoamiCommand() *cobra.Command {
	return &cobra.Command{
		Use: "whoami", Short: "Show who you are, and what you may do", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return a.show(client.GetMe(ctx))
		}),
	}
}
