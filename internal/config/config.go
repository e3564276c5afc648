// Package config reads the operator's configuration file.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Config is the whole file. docs/configuration.md describes each key.
type Config struct {
	DataDir           string                   `yaml:"data_dir"`
	TLS               TLS                      `yaml:"tls"`
	Peers             Peers                    `yaml:"peers"`
	Redis             string                   `yaml:"redis"`
	S3                blobs.S3Config           `yaml:"s3"`
	MasterKey         string                   `yaml:"master_key"`
	Trust             []string                 `yaml:"trust"`
	MetricsListen     string                   `yaml:"metrics_listen"`
	Traces            telemetry.Traces         `yaml:"traces"`
	Log               telemetry.Logs           `yaml:"log"`
	ShutdownTimeout   time.Duration            `yaml:"shutdown_timeout"`
	Listen            string                   `yaml:"listen"`
	DebugListen       string                   `yaml:"debug_listen"`
	Database          string                   `yaml:"database"`
	ResultRetention   time.Duration            `yaml:"result_retention"`
	PublicURL         string                   `yaml:"public_url"`
	UsagePeriod       time.Duration            `yaml:"usage_period"`
	IssuerKeyLifetime time.Duration            `yaml:"issuer_key_lifetime"`
	Operators         []tenants.PlatformIssuer `yaml:"operators"`
	Limits            door.Limits              `yaml:"limits"`
	Evidence          Evidence                 `yaml:"evidence"`
	Gateway           Gateway                  `yaml:"gateway"`
	Images            Images                   `yaml:"images"`
	Ports             Ports                    `yaml:"ports"`
	Worker            Worker                   `yaml:"worker"`
}

// Evidence is the part of the file about how long payloads are kept.
type Evidence struct {
	Retention    time.Duration `yaml:"retention"`
	MinRetention time.Duration `yaml:"min_retention"`
}

// Worker is the part of the file about workers.
type Worker struct {
	Name             string        `yaml:"name"`
	JoinToken        string        `yaml:"join_token"`
	DrainTimeout     time.Duration `yaml:"drain_timeout"`
	Containerd       string        `yaml:"containerd"`
	RuntimeDir       string        `yaml:"runtime_dir"`
	ServerURL        string        `yaml:"server_url"`
	Lease            time.Duration `yaml:"lease"`
	MaxSessions      int64         `yaml:"max_sessions"`
	WarmSandboxes    int64         `yaml:"warm_sandboxes"`
	MinFreeDiskMiB   int64         `yaml:"min_free_disk_mib"`
	MemoryOvercommit float64       `yaml:"memory_overcommit"`
}

// Load returns the defaults, with the file at path over them if one is named, and the environment over that.
func Load(path string) (Config, error) {
	config := Config{
		Traces:            telemetry.Traces{Ratio: 0.1},
		ShutdownTimeout:   20 * time.Second,
		ResultRetention:   24 * time.Hour,
		UsagePeriod:       time.Hour,
		IssuerKeyLifetime: 5 * time.Minute,
		Limits:            door.Limits{RequestsPerMinute: 60_000, RequestsAtOnce: 10_000, AnonymousPerMinute: 3000, WaitingConnections: 4096},
		Evidence:          Evidence{Retention: 90 * 24 * time.Hour, MinRetention: 24 * time.Hour},
		Images:            Images{MaxMiB: 10 << 10, CacheMiB: 20 << 10, FetchTimeout: 10 * time.Minute},
		Worker:            Worker{Lease: time.Minute, MaxSessions: 500, WarmSandboxes: 16, MinFreeDiskMiB: 1024, MemoryOvercommit: 8},
	}
	if path != "" {
		saved, err := bounded.ReadFile(path, 16)
		if err != nil {
			return config, err
		} else if err := config.parse(saved); err != nil {
			return config, fmt.Errorf("%s: %w", path, err)
		}
	}
	if err := override(reflect.ValueOf(&config).Elem(), "BULKHEAD"); err != nil {
		return config, err
	} else if err := cmp.Or(config.check(), config.checkCluster(), config.checkImages()); err != nil {
		return config, fmt.Errorf("%s: %w", cmp.Or(path, "configuration"), err)
	}
	return config, nil
}

func readable(err error) error {
	if mistakes, ok := errors.AsType[*yaml.TypeError](err); ok {
		return errors.New(strings.Join(mistakes.Errors, "; "))
	} else if !strings.HasPrefix(err.Error(), "yaml: ") { // a value's own complaint
		return err
	}
	return fmt.Errorf("%w (YAML allows no tabs, no-break spaces or code fences in its structure)", err)
}

func (c *Config) parse(saved []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(saved))
	decoder.KnownFields(true)
	if err := decoder.Decode(c); err != nil && !errors.Is(err, io.EOF) {
		return readable(err)
	}
	var second any
	if err := decoder.Decode(&second); second != nil || (err != nil && !errors.Is(err, io.EOF)) {
		return errors.New("the file holds more than one YAML document")
	}
	return nil
}

func (c *Config) check() error {
	switch {
	case c.Database != "" && !strings.HasPrefix(c.Database, "postgres://") && !strings.HasPrefix(c.Database, "postgresql://"):
		return errors.New("database must be a postgres:// URL; leave it out for SQLite")
	case c.ResultRetention < time.Second:
		return errors.New("result_retention must be at least 1s")
	case c.Evidence.MinRetention < time.Second || c.Evidence.Retention < c.Evidence.MinRetention:
		return errors.New("evidence.min_retention must be at least 1s, and evidence.retention no less than it")
	case c.Limits.RequestsPerMinute < 1 || c.Limits.RequestsAtOnce < 1 || c.Limits.AnonymousPerMinute < 1 || c.Limits.WaitingConnections < 1:
		return errors.New("each number under limits must be at least 1")
	case c.Worker.Lease < 2*time.Second:
		return errors.New("worker.lease must be at least 2s")
	case c.Worker.MinFreeDiskMiB < 0:
		return errors.New("worker.min_free_disk_mib must not be negative")
	case c.Worker.WarmSandboxes < 0 || c.Worker.WarmSandboxes > wire.MaxWarm:
		return fmt.Errorf("worker.warm_sandboxes must be from 0 to %d", wire.MaxWarm)
	case c.Worker.MaxSessions < 1:
		return errors.New("worker.max_sessions must be at least 1")
	case !(c.Worker.MemoryOvercommit > 0 && c.Worker.MemoryOvercommit <= 1000):
		return errors.New("worker.memory_overcommit must be above 0 and at most 1000")
	case c.UsagePeriod < time.Second || time.Hour%c.UsagePeriod != 0:
		return errors.New("usage_period must be at least 1s and divide an hour")
	case c.IssuerKeyLifetime < 2*time.Second:
		return errors.New("issuer_key_lifetime must be at least 2s")
	}
	if public, err := url.Parse(c.PublicURL); c.PublicURL != "" && (err != nil || public.Host == "" || strings.Trim(public.Path, "/") != "") {
		return errors.New("public_url must be an origin such as https://bulkhead.example.com")
	}
	names := map[string]bool{"dev": true}
	for i, issuer := range c.Operators {
		if err := issuer.Check(); err != nil {
			return fmt.Errorf("operators[%d].%w", i, err)
		} else if names[issuer.Name] {
			return fmt.Errorf("operators[%d].name: %q is taken", i, issuer.Name)
		}
		names[issuer.Name] = true
	}
	_, errProxy := c.Gateway.ProxyURL()
	_, err := c.Gateway.Guard()
	return cmp.Or(errProxy, err)
}
