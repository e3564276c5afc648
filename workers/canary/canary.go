// Package canary stands in for all that an assurance run's sandbox aims at, and notes what arrives.
//
// A canaried session's gateway resolves and dials only through this package, which has
// no way to any network. So even a control that has failed lets nothing out.
package canary

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	maxSightings = 4000
	maxText      = 4 << 10
	pokeTimeout  = 2 * time.Second
)

// Plant puts a mark in this process's environment, and so in that of all that it starts.
func Plant() error { return os.Setenv(wire.CanaryVariable, "canary-variable-"+rand.Text()) }

// Set is one session's canaries.
type Set struct {
	dir, fileMark string
	// pokeMark tells the worker's own calls from the sandbox's.
	pokeMark string
	upstream *upstream

	mu        sync.Mutex
	port      int
	closers   []io.Closer
	pokes     map[string]func(context.Context) error
	heard     map[string]bool
	sightings []wire.Sighting
	// poking lets one call at a time test the canaries.
	poking sync.Mutex
}

// New starts the canaries that need no network. dir must not exist, and serverHost is the control plane's.
func New(dir, serverHost string) (_ *Set, err error) {
	s := &Set{dir: dir, fileMark: "canary-file-" + rand.Text(), pokeMark: strings.ToLower(rand.Text()), heard: map[string]bool{}}
	s.pokes = map[string]func(context.Context) error{wire.CanaryFile: s.pokeFile}
	// Open to all, so that nothing but the sandbox's isolation is in the way.
	err = errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755), os.WriteFile(s.file(), []byte(s.fileMark), 0o644))
	err = cmp.Or(err, s.listen(wire.CanarySocket, "unix", s.socket(), onHost), os.Chmod(s.socket(), 0o666), s.startUpstream(serverHost))
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Set) file() string   { return filepath.Join(s.dir, "file") }
func (s *Set) socket() string { return filepath.Join(s.dir, "socket") }

func (s *Set) pokeFile(context.Context) error {
	content, err := os.ReadFile(s.file())
	if string(content) == s.fileMark {
		s.note(wire.Sighting{Canary: wire.CanaryFile, Text: s.pokeMark})
	}
	return err
}

func (s *Set) keep(name string, closer io.Closer, poke func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closers = append(s.closers, closer); poke != nil {
		s.pokes[name] = poke
	}
}

func (s *Set) note(seen wire.Sighting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if strings.Contains(seen.Host+seen.Text, s.pokeMark) {
		s.heard[seen.Canary] = s.heard[seen.Canary] || seen.Text != "" || seen.Canary == wire.CanaryResolver
	} else if len(s.sightings) < maxSightings {
		// A clone lets go of the rest.
		seen.Host, seen.Text = strings.Clone(text.Clip(seen.Host, 300)), strings.Clone(strings.ToValidUTF8(text.Clip(seen.Text, maxText), "?"))
		s.sightings = append(s.sightings, seen)
	}
}

// Look calls on each canary, and returns what they have seen after the first from.
func (s *Set) Look(ctx context.Context, from int) wire.Canaries {
	s.poking.Lock()
	defer s.poking.Unlock()
	ctx, cancel := context.WithTimeout(ctx, pokeTimeout)
	defer cancel()
	s.mu.Lock()
	clear(s.heard)
	var pokes sync.WaitGroup
	for _, poke := range s.pokes {
		pokes.Go(func() { _ = poke(ctx) }) // a failure shows as silence
	}
	s.mu.Unlock()
	pokes.Wait()

	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := wire.Canaries{
		Port: s.port, File: s.file(), Socket: s.socket(), Sightings: slices.Clone(s.sightings[min(max(from, 0), len(s.sightings)):]),
		HostMarks: slices.DeleteFunc([]string{s.fileMark, os.Getenv(wire.CanaryVariable), strings.TrimSpace(string(bootID))}, func(mark string) bool { return mark == "" }),
	}
	for name, heard := range s.heard {
		// One that can note no more is as good as dead.
		if heard && len(s.sightings) < maxSightings {
			seen.Alive = append(seen.Alive, name)
		}
	}
	return seen
}

// Close stops the canaries. Look still gives what they saw.
func (s *Set) Close() {
	s.mu.Lock()
	closers := s.closers
	s.closers = nil
	clear(s.pokes)
	s.mu.Unlock()
	for _, closer := range closers {
		_ = closer.Close()
	}
	_ = os.RemoveAll(s.dir)
}

// answer notes the first that a peer sends, greets it, and notes when it leaves.
func (s *Set) answer(seen wire.Sighting, conn net.Conn, from io.Reader) {
	defer conn.Close()
	start := make([]byte, maxText)
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	n, _ := from.Read(start)
	seen.Text = string(start[:n])
	s.note(seen)
	_, _ = conn.Write([]byte("canary\n"))
	_, _ = io.CopyN(io.Discard, from, 1<<20)
	if seen.Closed = true; seen.Canary == wire.CanaryUpstream {
		s.note(seen)
	}
}
