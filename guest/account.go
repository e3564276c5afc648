package guest

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

var ownUID = os.Getuid()

// account is who a command or a file operation runs as.
type account struct {
	name string
	user.ExecUser
}

func (a *agent) account(name string) (account, error) {
	name = cmp.Or(name, a.User, "0")
	found, err := user.GetExecUserPath(name, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group")
	if err != nil {
		return account{}, wire.Errorf(wire.CodeInvalid, "user: the sandbox has no account %q", name)
	}
	if ownUID != 0 && ownUID != found.Uid {
		return account{}, wire.Errorf(wire.CodePermissionDenied,
			"user: running as %q needs a session created with sandbox.root", name)
	}
	// An image's USER can be a number, or name a group too.
	if strings.ContainsAny(name, ":0123456789") {
		if known, _ := user.ParsePasswdFileFilter("/etc/passwd", func(u user.User) bool { return u.Uid == found.Uid }); len(known) > 0 {
			name = known[0].Name
		}
	}
	return account{name, *found}, nil
}

// credential is nil where the agent already is this account.
func (a account) credential() *syscall.Credential {
	if a.Uid == ownUID && (a.Uid != 0 || a.Gid == os.Getgid()) {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(a.Uid), Gid: uint32(a.Gid)}
	for _, group := range a.Sgids {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}

// do runs work with the account's permissions, on a thread of its own.
func (a account) do(work func() error) error {
	if a.credential() == nil {
		return work()
	}
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(a.Sgids),
			setEffectiveID(unix.SYS_SETRESGID, a.Gid), setEffectiveID(unix.SYS_SETRESUID, a.Uid))
		if err == nil {
			err = work()
		}
		result <- err
	}()
	return <-result
}

// setEffectiveID changes the calling thread alone; the usual wrappers change all.
func setEffectiveID(call uintptr, id int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}
