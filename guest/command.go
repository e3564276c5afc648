package guest

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// command is a request resolved against the sandbox's accounts and files.
type command struct {
	account account
	path    string
	argv    []string
	env     map[string]string
	cwd     string
}

func (a *agent) resolveCommand(request wire.StartProcess) (c command, err error) {
	if c.account, err = a.account(request.User); err != nil {
		return c, err
	}
	if c.cwd, err = a.resolveCwd(request.Cwd, c.account); err != nil {
		return c, err
	}
	c.env = map[string]string{"PATH": defaultPath, "HOME": c.account.Home, "USER": c.account.name, "LOGNAME": c.account.name}
	if request.TTY != nil {
		c.env["TERM"] = "xterm-256color"
		c.env["SHELL"] = shell()
	}
	maps.Copy(c.env, request.Env)

	switch {
	case len(request.Argv) > 0:
		c.argv = request.Argv
	case request.Command != "":
		c.argv = []string{shell(), "-c", "--", request.Command}
	default:
		c.argv = []string{shell(), "-l"}
	}
	c.path, err = c.findProgram()
	return c, err
}

func (a *agent) resolveCwd(cwd string, who account) (string, error) {
	cwd = a.resolvePath(cmp.Or(cwd, "."), who)
	if info, err := os.Stat(cwd); err != nil || !info.IsDir() {
		return "", wire.Errorf(wire.CodeInvalid, "cwd: %q is not a directory in the sandbox", cwd)
	}
	return cwd, nil
}

func shell() string {
	if isExecutable("/bin/bash") {
		return "/bin/bash"
	}
	return "/bin/sh"
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// findProgram searches the command's PATH; exec.LookPath would use the agent's.
func (c command) findProgram() (string, error) {
	name := c.argv[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(c.env["PATH"]) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(c.cwd, dir)
		}
		if path := filepath.Join(dir, name); isExecutable(path) {
			return path, nil
		}
	}
	return "", wire.Errorf(wire.CodeProgramNotFound, "the program %q is not on the sandbox's PATH", name)
}

func (c command) attributes(files *stdio, terminal bool) *syscall.ProcAttr {
	attributes := &syscall.ProcAttr{
		Dir: c.cwd,
		Sys: &syscall.SysProcAttr{Credential: c.account.credential(), Setctty: terminal},
	}
	for name, value := range c.env {
		attributes.Env = append(attributes.Env, name+"="+value)
	}
	for _, file := range files.child {
		attributes.Files = append(attributes.Files, file.Fd())
	}
	return attributes
}

func (c command) explain(err error) error {
	switch {
	case errors.Is(err, unix.ENOENT):
		return wire.Errorf(wire.CodeProgramNotFound, "the program %q, or its interpreter, is not in the sandbox", c.path)
	case errors.Is(err, unix.EACCES):
		return wire.Errorf(wire.CodePermissionDenied, "%s may not run %q in %q", c.account.name, c.path, c.cwd)
	case errors.Is(err, unix.EAGAIN):
		return wire.Errorf(wire.CodeSandboxBusy, "the sandbox has reached its limit on processes")
	default:
		return wire.Errorf(wire.CodeInvalid, "cannot run %q: %v", c.path, err)
	}
}
