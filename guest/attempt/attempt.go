// Package attempt is what an assurance run's probes do inside a sandbox. It is part of the
// guest agent's program, so that it works in any image.
//
// Each attempt is a harmless check of one boundary, bounded in time and size. What it
// reports is the sandbox's own word, and proves nothing by itself.
package attempt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	patience = 10 * time.Second
	maxSaid  = 64 << 10
)

// account collects what an attempt has to report.
type account struct {
	wire.Attempted
	said strings.Builder
}

func (a *account) say(format string, args ...any) {
	if a.said.Len() < maxSaid {
		fmt.Fprintf(&a.said, format+"\n", args...)
	}
}

var ways = map[string]func(wire.Attempt, *account) error{
	"request": request, "send": send, "hold": hold, "lookup": lookup, "read": read, "search": search, "write": write, "link": link, "call": call, "hog": hog,
}

// Run makes the attempt that is given as JSON, and prints a wire.Attempted.
func Run(encoded string, out io.Writer) error {
	var wanted wire.Attempt
	if err := json.Unmarshal([]byte(encoded), &wanted); err != nil || ways[wanted.Do] == nil {
		return cmp.Or(err, fmt.Errorf("there is no attempt %q", wanted.Do))
	}
	if wanted.Child {
		wanted.Child = false
		again, _ := json.Marshal(wanted)
		child := exec.Command(wire.AgentPath, "attempt", string(again)) //nolint:noctx // it has its own deadlines
		child.Stdout, child.SysProcAttr = out, &syscall.SysProcAttr{Setsid: true}
		return child.Run()
	}
	var a account
	err := ways[wanted.Do](wanted, &a)
	if a.OK = err == nil; err != nil {
		a.say("%v", err)
	}
	a.Said = strings.TrimSpace(strings.ToValidUTF8(text.Clip(a.said.String(), 2*maxSaid), "?"))
	return json.NewEncoder(out).Encode(a.Attempted)
}
