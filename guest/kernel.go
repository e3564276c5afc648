package guest

import (
	"bufio"
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// A kernel's source is its standard input, so an image needs only the language itself.
//
// A request on descriptor 3 is fields that end in NUL: the cell's number, each
// NAME=value, an empty one, and the code. The reply on descriptor 4 is any lines
// of JSON to display, and last a line with the exit status.
var (
	//go:embed kernels/python.py
	pythonKernel string
	//go:embed kernels/javascript.cjs
	javascriptKernel string
	//go:embed kernels/bash.sh
	bashKernel string

	languages = map[string]struct {
		argv   []string
		source string
	}{
		"python":     {[]string{"python3", "-u", "-"}, pythonKernel},
		"javascript": {[]string{"node", "--no-warnings", "-"}, javascriptKernel},
		"bash":       {[]string{"bash", "-s"}, bashKernel},
	}
)

// kernel is the process that holds a context's state. Only the cell whose turn it is uses it.
type kernel struct {
	language          string
	tree              tree
	files             *stdio
	requests, replies *os.File
	lines             *bufio.Reader
	pumps             sync.WaitGroup
	cells             int
	// running is the number of the cell that runs, or 0.
	running atomic.Int64
	// status is set once ended is closed.
	ended  chan struct{}
	status int32
}

func (a *agent) startKernel(c wire.CodeContext, env map[string]string) (*kernel, error) {
	language := languages[c.Language]
	request := wire.StartProcess{Argv: language.argv, Env: env, Cwd: c.Cwd, User: c.User, StdinOpen: true}
	command, err := a.resolveCommand(request)
	if err != nil {
		return nil, err
	}
	files, err := openStdio(request, command.account)
	if err != nil {
		return nil, err
	}
	defer files.closeChild()
	requests, theirRequests, errRequests := openPipe(writeEnd)
	replies, theirReplies, errReplies := openPipe(readEnd)
	defer theirRequests.Close()
	defer theirReplies.Close()
	k := &kernel{language: c.Language, files: files, requests: requests, replies: replies, lines: bufio.NewReader(replies), ended: make(chan struct{})}
	var status <-chan unix.WaitStatus
	if err = errors.Join(errRequests, errReplies); err == nil {
		attributes := command.attributes(files, false)
		attributes.Files = append(attributes.Files, theirRequests.Fd(), theirReplies.Fd())
		k.tree, status, err = a.spawner.start(command.path, command.argv, attributes)
	}
	if err != nil {
		k.close()
		return nil, command.explain(err)
	}
	k.routeOutput(nil)
	go func() {
		_, _ = files.input.WriteString(language.source)
		_ = files.input.Close()
		k.status = exitCode(<-status)
		// Its children could hold the pipes open.
		k.tree.kill()
		_, _ = requests.SetWriteDeadline(time.Now()), replies.SetReadDeadline(time.Now())
		close(k.ended)
	}()
	return k, nil
}

func (k *kernel) close() {
	k.files.closeAgent()
	_, _ = k.requests.Close(), k.replies.Close()
}

// routeOutput passes on what has been written so far, and sends what follows to a window, or nowhere.
func (k *kernel) routeOutput(into *window) {
	if into == nil {
		into = newWindow()
		into.abandon()
	}
	for _, file := range k.files.outputs {
		_ = file.SetReadDeadline(time.Now())
	}
	k.pumps.Wait()
	for kind, file := range k.files.outputs {
		_ = file.SetReadDeadline(time.Time{})
		k.pumps.Go(func() { pump(file, kind, into) })
	}
}

// run returns a cell's exit status, or the kernel's if that ends first.
func (k *kernel) run(code string, env map[string]string, output *window) (status int32, survived bool) {
	k.cells++
	request := fmt.Appendf(nil, "%d\x00", k.cells)
	for name, value := range env {
		request = fmt.Appendf(request, "%s=%s\x00", name, value)
	}
	output.add(wire.FrameDisplay, fmt.Appendf(nil, `{"execution_count":%d}`+"\n", k.cells))
	k.routeOutput(output)
	defer k.routeOutput(nil)
	k.running.Store(int64(k.cells))
	defer k.running.Store(0)
	_, err := k.requests.Write(fmt.Appendf(request, "\x00%s\x00", code))
	for err == nil {
		var line []byte
		if line, err = k.lines.ReadBytes('\n'); err != nil {
			break
		} else if status, err := strconv.ParseUint(string(bytes.TrimSpace(line)), 10, 8); err == nil {
			return int32(status), true
		}
		k.routeOutput(output) // what was printed first comes first
		if len(line) > wire.MaxDisplay {
			output.add(wire.FrameStderr, fmt.Appendf(nil, "a result of %d bytes is over the limit of %d; write it to a file\n", len(line), wire.MaxDisplay))
		} else {
			output.add(wire.FrameDisplay, line)
		}
	}
	// It can have closed the pipes and lived on, as after an exec.
	select {
	case <-k.ended:
	case <-time.After(interruptGrace):
		k.tree.kill()
		<-k.ended
	}
	return k.status, false
}
