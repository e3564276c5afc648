package testbed

import (
	"fmt"
	"net"
	"strconv"
	"sync"
)

// Linux hands out ports from 32768 up, so it could give one of those away before a test's program binds it.
const firstPort, lastPort = 20000, 32767

// claims keeps other processes' tests off our ports until this one exits.
var claims struct {
	sync.Mutex
	held []net.Listener
}

// FreePorts returns ports that are free, and that stay so while their program is stopped.
func FreePorts(count int) (ports []string) {
	claims.Lock()
	defer claims.Unlock()
	for port := firstPort; len(ports) < count; port++ {
		if port > lastPort {
			panic("no port is free")
		}
		claim, err := net.Listen("unix", fmt.Sprint("@bulkhead-test-port-", port))
		if err != nil {
			continue
		}
		claims.held = append(claims.held, claim)
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			ports = append(ports, strconv.Itoa(port))
		}
	}
	return ports
}

// FreeAddress is one such port on loopback.
func FreeAddress() string { return "127.0.0.1:" + FreePorts(1)[0] }
