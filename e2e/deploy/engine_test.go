package deploy

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	imagePath = "/opt/image/bin:/usr/sbin:/usr/bin"
	// imageAccount is the ID of whichever user a service names.
	imageAccount = "61999"
)

// engine runs a project's services as processes, each with only the files, user and names
// that the compose file gives it. They share one network, where every name is loopback.
type engine struct {
	*project
	t       *testing.T
	started map[string]*container
}

type container struct {
	cmd    *exec.Cmd
	exited chan struct{}
	// confine goes before a command, to give it the service's user and capabilities.
	confine []string
	log     string
}

// up starts a service after those that it depends on, and does not wait for it.
func (e *engine) up(name string) {
	if e.started[name] != nil {
		return
	}
	needs := e.Services[name].DependsOn
	for other := range needs {
		e.up(other)
	}
	for other, need := range needs {
		if need.Condition == "service_healthy" {
			e.awaitHealth(other)
		} else {
			<-e.started[other].exited
			require.Zero(e.t, e.started[other].cmd.ProcessState.ExitCode(), read(e.t, e.started[other].log))
		}
	}
	e.start(name)
}

func (e *engine) start(name string) {
	t, s, own := e.t, e.Services[name], filepath.Join(e.dir, "containers", name)
	var built image
	if s.Image == "" {
		built = readDockerfile(t, s.Build.Context)
	}
	uid, _, _ := strings.Cut(cmp.Or(s.User, built.user, "0"), ":")
	if _, err := strconv.Atoi(uid); err != nil {
		uid = imageAccount
	}
	c := &container{exited: make(chan struct{}), log: write(t, own+"/log", ""), confine: []string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"}}
	if slices.Contains(s.CapDrop, "ALL") {
		c.confine = append(c.confine, "--bounding-set=-all", "--no-new-privs")
	}
	require.NoError(t, os.MkdirAll(own+"/root", 0o755))
	argv := slices.Concat([]string{own + "/root", access(s.ReadOnly)}, e.imageMounts(s), e.mounts(s, own, uid), []string{"--"}, c.confine)
	if s.Init {
		argv = append(argv, "tini", "--")
	}
	if s.Entrypoint == nil {
		argv = append(argv, built.entrypoint...)
	}
	c.cmd = exec.Command("testdata/contain.sh", slices.Concat(argv, s.Entrypoint, s.Command)...)
	c.cmd.Env = append([]string{"PATH=" + imagePath}, built.env...)
	for key, value := range s.Environment {
		c.cmd.Env = append(c.cmd.Env, key+"="+value)
	}
	log, err := os.OpenFile(c.log, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer log.Close()
	c.cmd.Stdout, c.cmd.Stderr, c.cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC}
	require.NoError(t, c.cmd.Start())
	go func() { _ = c.cmd.Wait(); close(c.exited) }()
	e.started[name] = c
	t.Cleanup(func() {
		// Only a worker has something to remove outside its namespaces.
		if s.Privileged {
			_ = c.cmd.Process.Signal(syscall.SIGTERM)
		} else {
			_ = c.cmd.Process.Kill()
		}
		if <-c.exited; t.Failed() {
			t.Logf("%s:\n%s", name, read(t, c.log))
		}
	})
}

func access(readOnly bool) string {
	if readOnly {
		return "ro"
	}
	return "rw"
}

// imageMounts supply this machine's copy of what the service's image holds.
func (e *engine) imageMounts(s *service) (mounts []string) {
	program := func(path string) {
		found, err := exec.LookPath(path)
		require.NoError(e.t, err)
		mounts = append(mounts, "bind", found, "/opt/image/bin/"+filepath.Base(path), "ro")
	}
	switch repository, _, _ := strings.Cut(s.Image, ":"); {
	case s.Build.Context == e.dir:
		installed := filepath.Join(e.dir, "installed")
		if _, err := os.Stat(installed); err != nil {
			run(e.t, inRepository("scripts/install.sh"), installed)
		}
		mounts = []string{"bind", installed, "/opt/bulkhead", "ro"}
	case filepath.Base(s.Build.Context) == "oidc":
		program("node")
		mounts = append(mounts, "bind", inRepository("deploy/compose/oidc"), "/app", "ro")
	case repository == "postgres":
		versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
		require.NotEmpty(e.t, versions, "this needs Debian's Postgres")
		// Links, since each program finds its libraries from its real path.
		links := filepath.Join(e.dir, "postgres")
		run(e.t, "cp", "-sfRT", versions[len(versions)-1], links)
		mounts = []string{"bind", links, "/opt/image/bin", "ro"}
	case repository == "chrislusf/seaweedfs":
		program(tool("weed"))
	case repository != "redis":
		e.t.Fatalf("nothing stands in for the image %q", s.Image)
	}
	return mounts
}

func (e *engine) mounts(s *service, own, uid string) (mounts []string) {
	hosts := "127.0.0.1 localhost"
	for name, other := range e.Services {
		for network, attached := range other.Networks {
			if _, shared := s.Networks[network]; shared {
				hosts += " " + name + " " + strings.Join(attached.Aliases, " ")
			}
		}
	}
	write(e.t, own+"/etc/hosts", hosts+"\n")
	write(e.t, own+"/etc/passwd", fmt.Sprintf("%s:x:%s:%[2]s::/:/bin/sh\n", cmp.Or(strings.Trim(s.User, "0:"), "app"), uid))
	mounts = []string{"bind", own + "/etc/hosts", "/etc/hosts", "ro", "bind", own + "/etc/passwd", "/etc/passwd", "ro"}
	for _, entry := range s.Tmpfs {
		target, options, _ := strings.Cut(entry, ":")
		mounts = append(mounts, "tmpfs", "nosuid,nodev,noexec,"+options, target, "rw") // Docker's defaults
	}
	for _, secret := range s.Secrets {
		mounts = append(mounts, "bind", e.Secrets[secret.Source].File, secret.Target, "ro")
	}
	for _, volume := range s.Volumes {
		if volume.Type == "volume" {
			// A new volume takes its owner from the image.
			if volume.Source = filepath.Join(e.dir, "volumes", volume.Source); unix.Access(volume.Source, unix.F_OK) != nil {
				run(e.t, "install", "-d", "-o", uid, "-g", uid, volume.Source)
			}
		}
		mounts = append(mounts, "bind", volume.Source, volume.Target, access(volume.ReadOnly))
	}
	return mounts
}

// exec is `docker compose exec`.
func (e *engine) exec(name string, argv ...string) (string, error) {
	c := e.started[name]
	enter := []string{"nsenter", "--target", strconv.Itoa(c.cmd.Process.Pid), "--mount", "--pid", "/usr/bin/env", "-i"}
	return try(slices.Concat(enter, c.cmd.Env, c.confine, argv)...)
}

func (e *engine) awaitHealth(name string) {
	check := e.Services[name].Healthcheck.Test
	require.NotEmpty(e.t, check, name)
	argv := check[1:]
	if check[0] == "CMD-SHELL" {
		argv = []string{"sh", "-c", check[1]}
	}
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(300 * time.Millisecond) {
		_, err := e.exec(name, argv...)
		if err == nil {
			return
		}
		select {
		case <-e.started[name].exited:
			e.t.Fatalf("%s has exited", name)
		default:
			require.True(e.t, time.Now().Before(deadline), "%s is not healthy: %v", name, err)
		}
	}
}

// stop is `docker compose stop`, and expects a clean exit.
func (e *engine) stop(name string) {
	c, s := e.started[name], e.Services[name]
	grace, err := time.ParseDuration(cmp.Or(s.StopGracePeriod, "10s"))
	require.NoError(e.t, err)
	require.NoError(e.t, c.cmd.Process.Signal(unix.SignalNum(cmp.Or(s.StopSignal, "SIGTERM"))))
	select {
	case <-c.exited:
		assert.Zero(e.t, c.cmd.ProcessState.ExitCode(), name)
	case <-time.After(grace):
		e.t.Fatalf("%s did not stop within %s", name, grace)
	}
}

// crash ends every process of a service at once.
func (e *engine) crash(name string) {
	require.NoError(e.t, e.started[name].cmd.Process.Kill())
	<-e.started[name].exited
}
