package dev

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/e2b"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// Env is what dev.env holds.
type Env struct{ URL, APIKey, AdminToken, E2BKey string }

func (e *Env) variables() map[string]*string {
	return map[string]*string{sdk.EnvURL: &e.URL, sdk.EnvAPIKey: &e.APIKey, "BULKHEAD_ADMIN_TOKEN": &e.AdminToken, "E2B_API_KEY": &e.E2BKey}
}

// Environ returns each variable as NAME=value. It has all three of E2B's URLs, since any that is missing means E2B's own cloud.
func (e Env) Environ() (lines []string) {
	for name, value := range e.variables() {
		lines = append(lines, name+"="+*value)
	}
	for _, name := range []string{"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"} {
		lines = append(lines, name+"="+e.URL+e2b.Prefix)
	}
	_, port, _ := net.SplitHostPort(strings.TrimPrefix(e.URL, "http://"))
	return slices.Sorted(slices.Values(append(lines, "E2B_DOMAIN="+net.JoinHostPort("localhost", port))))
}

// ReadEnv reads a dev.env.
func ReadEnv(path string) (Env, error) {
	var env Env
	content, err := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if variable, known := env.variables()[name]; known {
			*variable = value
		}
	}
	return env, err
}

func (d *deployment) envPath() string { return filepath.Join(d.DataDir, "dev.env") }

func (d *deployment) withdrawnEnvPath() string { return filepath.Join(d.DataDir, "server", "dev.env") }

// withdrawEnv moves the last run's dev.env aside, since scripts take the file's
// presence to mean that dev is ready, and returns what it held.
func (d *deployment) withdrawEnv() Env {
	_ = os.Remove(d.announcement())
	_ = os.Rename(d.envPath(), d.withdrawnEnvPath())
	earlier, _ := ReadEnv(d.withdrawnEnvPath())
	return earlier
}

func (d *deployment) publishEnv(env Env) error {
	file, err := renameio.NewPendingFile(d.envPath(), renameio.WithTempDir(d.DataDir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // nothing is left to clean after success
	if _, err := fmt.Fprintln(file, strings.Join(env.Environ(), "\n")); err != nil {
		return err
	}
	uid, errUID := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, errGID := strconv.Atoi(os.Getenv("SUDO_GID"))
	if errUID == nil && errGID == nil {
		if err := file.Chown(uid, gid); err != nil {
			return err
		}
	}
	announcement := fmt.Appendf(nil, "%d %s", os.Getpid(), d.envPath())
	if err := renameio.WriteFile(d.announcement(), announcement, 0o644, renameio.IgnoreUmask()); err != nil {
		return err
	}
	_ = os.Remove(d.withdrawnEnvPath())
	return file.CloseAtomicallyReplace()
}

// announcement is the file by which the CLI finds this dev. Only root can write
// there, so no other user can lure a client to a server of their own.
func (d *deployment) announcement() string { return d.layout.Run + announcementExt }

const announcementExt = ".dev"

// ErrNotRunning means that Discover found no dev.
var ErrNotRunning = errors.New("no `bulkhead dev` of yours is running")

// Discover returns the dev.env of the running dev that this user may read. Among
// several, it takes the one with the default data directory, and never guesses.
func Discover() (Env, error) {
	announcements, _ := filepath.Glob(filepath.Join(host.RunRoot, "*"+announcementExt))
	found := map[string]Env{}
	for _, announcement := range announcements {
		content, _ := os.ReadFile(announcement)
		pid, path, _ := strings.Cut(string(content), " ")
		if _, err := os.Stat("/proc/" + pid); err != nil {
			continue
		}
		if env, err := ReadEnv(path); err == nil {
			found[path] = env
		}
	}
	paths := slices.Sorted(maps.Keys(found))
	if env, ok := found[filepath.Join(DefaultDataDir, "dev.env")]; ok {
		return env, nil
	}
	switch len(paths) {
	case 0:
		return Env{}, ErrNotRunning
	case 1:
		return found[paths[0]], nil
	default:
		return Env{}, fmt.Errorf("several `bulkhead dev` are running; export the variables in one of %s", strings.Join(paths, ", "))
	}
}
