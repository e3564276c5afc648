// Command bulkhead-guest is the agent that runs as PID 1 in every sandbox.
//
// These save system calls at start, each of which is dear under gVisor.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0
//go:debug multipathtcp=0
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/guest"
	"github.com/bulkhead-sandbox/bulkhead/guest/attempt"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "attempt" {
		if err := attempt.Run(strings.Join(os.Args[2:], " "), os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, "bulkhead-guest:", err)
			os.Exit(1)
		}
		return
	}
	var config guest.Config
	flag.StringVar(&config.Listen, "listen", "", "address to serve on")
	flag.StringVar(&config.Worker, "worker", "", "the only IP address that may call")
	flag.StringVar(&config.User, "user", "", "default account for commands and files")
	flag.StringVar(&config.Workdir, "workdir", "/", "what relative paths start from")
	flag.Parse()
	config.Writable = flag.Args()

	fmt.Fprintln(os.Stderr, "bulkhead-guest:", guest.Serve(config))
	os.Exit(1)
}
