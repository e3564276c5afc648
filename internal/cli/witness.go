package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// witnessed is the server's latest checkpoint, checked against a key that we trust.
type witnessed struct {
	keys *proof.Keys
	tree tlog.Tree
	note string
}

func witness(ctx context.Context, client *sdk.Client, key string) (w witnessed, err error) {
	checkpoint, errCheckpoint := client.GetCheckpoint(ctx)
	listed, err := sdk.Collect(client.ListSigningKeys(ctx))
	if err := cmp.Or(errCheckpoint, err); err != nil {
		return w, err
	}
	var handovers []string
	for _, key := range slices.Backward(listed) {
		if key.Handover != "" {
			handovers = append(handovers, key.Handover)
		}
	}
	if w.keys, err = proof.Trust(key, handovers); err != nil {
		return w, err
	}
	w.note = checkpoint.Note
	if w.tree, err = w.keys.Checkpoint([]byte(w.note)); err != nil {
		return w, fmt.Errorf("the server's checkpoint: %w", err)
	}
	return w, nil
}

func (w witnessed) extends(ctx context.Context, client *sdk.Client, saved []byte) error {
	earlier, err := w.keys.EarlierCheckpoint(saved)
	if err != nil {
		return err
	} else if earlier.N > w.tree.N {
		return fmt.Errorf("the log had %d records then and has %d now: it was cut short", earlier.N, w.tree.N)
	}
	consistency, err := client.ProveConsistency(ctx, earlier.N, w.tree.N)
	if err == nil && proof.CheckConsistency(earlier, w.tree, consistency) != nil {
		err = fmt.Errorf("the log's first %d records are no longer those of this checkpoint: it was rewritten", earlier.N)
	}
	return err
}

func (a *app) witnessCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "witness --key KEY FILE", Short: "Check that the log only grew since the checkpoint in FILE, and update FILE", Args: cobra.ExactArgs(1),
		Long: "Run this regularly, on a machine that the operator does not control. The first run creates FILE.\n" +
			"If the log was rewritten or cut short, it fails and leaves FILE as the proof.",
	}
	key := keyFlag(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
		now, err := witness(ctx, client, key())
		if err != nil {
			return err
		}
		verdict := "The log has only grown, to %d records."
		if saved, err := bounded.ReadFile(args[0], 1); errors.Is(err, fs.ErrNotExist) {
			verdict = "Saved a first checkpoint, of %d records."
		} else if err := cmp.Or(err, now.extends(ctx, client, saved)); err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if err := renameio.WriteFile(args[0], []byte(now.note), 0o644); err != nil {
			return err
		}
		return a.print(sdk.Checkpoint{Size: now.tree.N, Root: now.tree.Hash.String(), Note: now.note}, fmt.Sprintf(verdict, now.tree.N))
	})
	return cmd
}

func (a *app) proveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "prove --key KEY INDEX", Short: "Fetch and check the proof that one record is in the log", Args: cobra.ExactArgs(1)}
	key := keyFlag(cmd)
	cmd.RunE = a.withIndex(func(ctx context.Context, client *sdk.Client, index int64) error {
		now, err := witness(ctx, client, key())
		if err != nil {
			return err
		}
		inclusion, err := client.ProveInclusion(ctx, index, now.tree.N)
		if err != nil {
			return err
		} else if proof.CheckInclusion(now.tree, index, inclusion) != nil {
			return fmt.Errorf("record %d is not the one in the signed tree", index)
		}
		return a.print(map[string]any{"checkpoint": now.note, "index": index, "proof": inclusion},
			inclusion.Leaf, fmt.Sprintf("Record %d is in the signed log of %d records.", index, now.tree.N))
	})
	return cmd
}
