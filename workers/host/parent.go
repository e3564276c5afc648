package host

import (
	"bytes"
	"os"
	"strconv"
)

// ParentOf takes a process's directory in /proc, and returns its parent's ID, or 0 if it has gone.
func ParentOf(process string) (pid int) {
	stat, _ := os.ReadFile(process + "/stat")
	// The fields are counted from the end of the name, which can hold anything.
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
		pid, _ = strconv.Atoi(string(fields[1]))
	}
	return pid
}
