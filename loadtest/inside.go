package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netns"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

const plainPort = 9000

// dialInside connects to a port of a sandbox that started cold, from the namespace that the sandbox's link leads to.
func dialInside(dev *devproc.Dev, id string, port int) (conn net.Conn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends here
		var inside netns.NsHandle
		if inside, err = netns.GetFromPath(filepath.Join(dev.Layout().Run, "netns", id+".gateway")); err != nil {
			return
		}
		defer inside.Close()
		if err = netns.Set(inside); err == nil {
			conn, err = new(net.Dialer).DialContext(context.Background(), "tcp4", fmt.Sprint("198.18.0.2:", port))
		}
	}()
	<-done
	return conn, err
}
