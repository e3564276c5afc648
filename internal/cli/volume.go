package cli

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) volumeCommand() *cobra.Command {
	var request sdk.VolumeRequest
	create := &cobra.Command{
		Use: "new NAME", Short: "Create an empty volume, and print its ID", Args: cobra.ExactArgs(1),
		Example: "  bulkhead volume new cache --size 2048\n  bulkhead run --allow volume:cache -v cache:/cache -- make",
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Name = args[0]
			volume, err := client.CreateVolume(ctx, request)
			if err != nil {
				return err
			}
			return a.print(volume, volume.ID)
		}),
	}
	create.Flags().Int64Var(&request.SizeMiB, "size", 0, "size in MiB (default 1024)")
	create.Flags().StringVar(&request.Customer, "customer", "", "let only this customer's sessions attach it (default that of its first writer)")
	list := &cobra.Command{
		Use: "ls", Short: "List volumes, newest first", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListVolumes(ctx), "NAME\tSIZE MIB\tSTORED BYTES\tCUSTOMER\tWRITER\tSAVED", func(v sdk.Volume) []any {
				return []any{v.Name, v.SizeMiB, v.StoredBytes, v.Customer, v.WriterID, v.SavedAt}
			})
		}),
	}
	show := &cobra.Command{
		Use: "show VOLUME", Short: "Show a volume", Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.volumeNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetVolume(ctx, args[0]))
		}),
	}
	remove := a.removeCommand(asAnyone, "VOLUME", "Erase volumes that no session has attached", (*sdk.Client).DeleteVolume)
	remove.ValidArgsFunction = a.volumeNames()
	return group("volume", "Keep directories that outlast sessions", create, list, show, remove)
}

// attachments is the repeatable flag that puts a volume in a sandbox.
type attachments struct{ all *[]sdk.Attachment }

func (v attachments) Set(text string) error {
	name, rest, _ := strings.Cut(text, ":")
	dir, mode, _ := strings.Cut(rest, ":")
	if strings.ContainsRune(name, '/') || name == "." {
		return errors.New("it takes a volume's name, since no directory of this machine can be attached; see `bulkhead volume` and `bulkhead cp`")
	} else if name == "" || !path.IsAbs(dir) || !slices.Contains([]string{"", "ro", "rw"}, mode) {
		return errors.New("it must be NAME:/PATH, or NAME:/PATH:ro")
	}
	*v.all = append(*v.all, sdk.Attachment{Name: name, Path: path.Clean(dir), ReadOnly: mode == "ro"})
	return nil
}

func (attachments) String() string { return "" }
func (attachments) Type() string   { return "NAME:PATH[:ro]" }
