package images

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

const (
	// A layer counts once its mark is there. That holds its size, and until it has been synced, the boot that wrote it.
	markExt = ".size"
	noteExt = ".base"
	// Eviction goes on to this share of the cache, so that it is not needed again at once.
	lowWater = 0.8
	// fetchesPerTenant keeps one tenant's slow registry from holding up another's.
	fetchesPerTenant = 3
)

var evictions = telemetry.Counter("layer_evictions_total", "Image layers removed from a worker's cache to make room.").WithLabelValues()

// cache holds unpacked layers by key.
type cache struct {
	Config
	boot string
	// ownBytes are those of the worker's own base image.
	ownBytes int64
	// turns are by tenant, and by each layer that a tenant is fetching.
	turns turns.ByKey

	mu       sync.Mutex
	layers   map[string]*cached
	evicting bool
	crowded  bool
}

type cached struct {
	ready bool
	bytes int64
	holds int
	used  time.Time
}

func openCache(config Config) (*cache, error) {
	boot, errBoot := os.ReadFile("/proc/sys/kernel/random/boot_id")
	c := &cache{Config: config, boot: strings.TrimSpace(string(boot)), layers: map[string]*cached{}}
	errDir := os.MkdirAll(c.Dir, 0o700)
	entries, err := os.ReadDir(c.Dir)
	for _, entry := range entries {
		if key := entry.Name(); entry.IsDir() && !c.load(key) {
			err = cmp.Or(err, os.RemoveAll(c.path(key)+markExt), os.RemoveAll(c.path(key)))
		}
	}
	return c, cmp.Or(errBoot, errDir, err)
}

func (c *cache) path(key string) string { return filepath.Join(c.Dir, key) }

func (c *cache) load(key string) bool {
	var boot string
	layer := &cached{ready: true}
	mark, _ := os.ReadFile(c.path(key) + markExt)
	info, err := os.Stat(c.path(key) + markExt)
	if read, _ := fmt.Sscan(string(mark), &layer.bytes, &boot); err != nil || read == 0 || cmp.Or(boot, c.boot) != c.boot {
		return false
	} else if boot != "" {
		go c.settle(key, layer)
	}
	c.layers[key], layer.used = layer, info.ModTime()
	return true
}

// settle makes a layer outlast a power cut. No sandbox waits for that.
func (c *cache) settle(key string, layer *cached) {
	dir, err := os.Open(c.Dir)
	if err != nil || cmp.Or(unix.Syncfs(int(dir.Fd())), dir.Close()) != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.layers[key] == layer {
		_ = os.Truncate(c.path(key)+markExt, int64(len(fmt.Sprint(layer.bytes))))
	}
}

// hold keeps layers from eviction, even those that are still to be unpacked.
func (c *cache) hold(keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		if c.layers[key] == nil {
			c.layers[key] = &cached{}
		}
		c.layers[key].holds++
	}
}

func (c *cache) release(keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		layer := c.layers[key]
		if layer.holds--; !layer.ready && layer.holds == 0 {
			delete(c.layers, key)
		} else if layer.holds == 0 {
			layer.used = time.Now()
			_ = os.Chtimes(c.path(key)+markExt, layer.used, layer.used)
		}
	}
}

func (c *cache) sizeOf(key string) (bytes int64, ready bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.layers[key].bytes, c.layers[key].ready
}

// ensure returns the size of a layer that is held, and first calls fill if it is missing.
func (c *cache) ensure(ctx context.Context, tenantID, key string, fill func(dir string) (int64, error)) (int64, error) {
	if bytes, ready := c.sizeOf(key); ready {
		return bytes, nil
	}
	for _, turn := range []struct {
		name  string
		width int
	}{{tenantID + key, 1}, {tenantID, fetchesPerTenant}} {
		done, err := c.turns.Take(ctx, turn.name, turn.width)
		if err != nil {
			return 0, err
		}
		defer done()
		if bytes, ready := c.sizeOf(key); ready {
			return bytes, nil
		}
	}
	dir, err := os.MkdirTemp(c.Dir, "partial-")
	if err != nil {
		return 0, err
	}
	defer c.Evict()
	defer os.RemoveAll(dir)
	bytes, err := fill(dir)
	if err != nil {
		return 0, err
	}
	return bytes, c.commit(key, dir, bytes)
}

func (c *cache) commit(key, dir string, bytes int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	layer := c.layers[key]
	if layer.ready { // another tenant fetched it meanwhile
		return nil
	} else if err := cmp.Or(os.Chmod(dir, 0o755), os.WriteFile(c.path(key)+markExt, fmt.Append(nil, bytes, " ", c.boot), 0o600)); err != nil {
		return err
	} else if err := os.Rename(dir, c.path(key)); err != nil {
		return err
	}
	layer.ready, layer.bytes = true, bytes
	go c.settle(key, layer)
	return nil
}

// AllowEviction comes once the layers of adopted sandboxes are held.
func (c *cache) AllowEviction() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evicting = true
}

// Evict removes the layers that have gone unused for longest, if the cache or the disk is too full.
func (c *cache) Evict() {
	for _, dir := range c.takeVictims() {
		evictions.Inc()
		if err := os.RemoveAll(dir); err != nil {
			c.Log.Warn("cannot remove an evicted layer", "error", err)
		}
	}
}

// Crowded reports whether the last eviction would have gone on, had more layers been unused.
func (c *cache) Crowded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.crowded
}

func (c *cache) takeVictims() (dirs []string) {
	free, err := host.FreeDiskMiB(c.Dir)
	c.mu.Lock()
	defer c.mu.Unlock()
	total, excess := -c.ownBytes, int64(0)
	for _, layer := range c.layers {
		total += layer.bytes
	}
	if total > c.CacheBytes {
		excess = total - int64(lowWater*float64(c.CacheBytes))
	}
	if err == nil {
		excess = max(excess, (2*c.MinFreeMiB-free)<<20)
	}
	defer func() { c.crowded = excess > 0 }()
	if excess <= 0 || !c.evicting {
		return nil
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.layers), func(a, b string) int { return c.layers[a].used.Compare(c.layers[b].used) }) {
		// Under a name that has no mark, whatever a crash leaves is removed at the next start.
		gone := c.path(fmt.Sprint("evicted-", time.Now().UnixNano()))
		if layer := c.layers[key]; excess > 0 && layer.holds == 0 && os.Rename(c.path(key), gone) == nil {
			_ = os.Remove(c.path(key) + markExt)
			delete(c.layers, key)
			dirs, excess = append(dirs, gone), excess-layer.bytes
		}
	}
	return dirs
}
