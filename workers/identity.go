package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// identity is saved before the join, without an ID, so that a crash cannot waste the token.
type identity struct {
	ID     string `json:"id,omitempty"`
	Secret string `json:"secret"`
}

func (c *Config) identityPath() string { return filepath.Join(c.Layout.Data, "identity.json") }

func (c *Config) saveIdentity(own identity) error {
	encoded, _ := json.Marshal(own)
	return renameio.WriteFile(c.identityPath(), encoded, 0o600)
}

// Identify sets the worker's secret. If it has no identity yet, it joins, waiting for a server as long as it takes.
func (c *Config) Identify(ctx context.Context, joinToken, name string) error {
	own := identity{Secret: ids.Secret(wire.WorkerSecretPrefix)}
	if saved, err := os.ReadFile(c.identityPath()); err == nil && json.Unmarshal(saved, &own) != nil {
		return fmt.Errorf("%s is damaged; revoke this worker, remove the file, and join again", c.identityPath())
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if c.Dialer.Secret = own.Secret; own.ID != "" {
		return nil
	} else if joinToken == "" {
		return errors.New("this worker has not joined yet; set worker.join_token to what `bulkhead worker token new` prints")
	} else if err := c.saveIdentity(own); err != nil {
		return err
	}
	for attempt := 0; ; attempt++ {
		joined, err := c.Dialer.Join(ctx, c.ServerURLs[attempt%len(c.ServerURLs)], joinToken, name)
		if own.ID = joined.ID; err == nil {
			c.Log.Info("joined", "worker", joined.ID, "pool", joined.Pool)
			return c.saveIdentity(own)
		} else if wire.IsReported(err) {
			return fmt.Errorf("join: %w", err)
		} else if attempt%30 == 0 {
			c.Log.Warn("cannot reach a server to join; still trying", "error", err)
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// noteRevocation ends the worker if err says that its identity has.
func (w *worker) noteRevocation(err error) {
	if wire.HasCode(err, wire.CodeRevoked) {
		w.revoke(wire.ErrRevoked)
	}
}
