package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/loadtest/load"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// loadFlags are those that a load and a soak share.
func loadFlags(flags *flag.FlagSet, rate float64, duration time.Duration) (_ *load.Config, out *string) {
	config := &load.Config{Progress: os.Stderr, Terminal: term.IsTerminal(int(os.Stderr.Fd()))}
	flags.Float64Var(&config.Rate, "rate", rate, "agents that arrive in a second")
	flags.DurationVar(&config.Duration, "duration", duration, "how long they go on arriving")
	flags.IntVar(&config.AtOnce, "at-once", 200, "the most agents at work; more are shed")
	flags.Uint64Var(&config.Seed, "seed", 1, "fixes the arrivals and the mix")
	return config, flags.String("out", flags.Name(), "where to write the report, with .json and .html added")
}

// runLoad aims at the deployment that the environment names.
func runLoad(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	config, out := loadFlags(flags, 1, time.Minute)
	flags.StringVar(&config.Template, "template", "", "of the sessions; it needs python3, grep, seq and curl")
	flags.StringVar(&config.Policy, "policy", "", "of the sessions")
	flags.StringVar(&config.Fetch, "fetch", "", "a URL that some agents get through the gateway")
	remote := flags.Bool("remote", false, "permit a "+sdk.EnvURL+" that is not on this machine")
	if err := parse(flags, args); err != nil {
		return err
	} else if err := checkTarget(os.Getenv(sdk.EnvURL), *remote); err != nil {
		return err
	}
	client, err := sdk.FromEnv()
	if err != nil {
		return err
	}
	_, err = drive(ctx, client, *config, *out)
	return err
}

func checkTarget(address string, remote bool) error {
	target, err := url.Parse(address)
	if err != nil || target.Host == "" {
		return fmt.Errorf("set %s and %s to the deployment to load", sdk.EnvURL, sdk.EnvAPIKey)
	} else if ip, _ := netip.ParseAddr(target.Hostname()); !remote && !ip.IsLoopback() && target.Hostname() != "localhost" {
		return fmt.Errorf("%s is not on this machine; if it is yours to load, add -remote", target.Host)
	}
	return nil
}

// drive runs a load and writes its report. It fails if any operation did.
func drive(ctx context.Context, client *sdk.Client, config load.Config, out string) (*load.Report, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	// First, so that no run is lost to a wrong path.
	page, err := os.Create(out + ".html")
	if err != nil {
		return nil, err
	}
	defer page.Close()
	report, err := load.Run(ctx, client, config)
	if err != nil {
		return nil, err
	}
	err = errors.Join(report.WriteText(os.Stdout), report.WriteHTML(page), writeJSON(out+".json", report))
	if report.Failures > 0 {
		err = cmp.Or(err, fmt.Errorf("%d operations failed; see %s", report.Failures, page.Name()))
	}
	return report, err
}

func writeJSON(path string, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(encoded, '\n'), 0o644)
}
