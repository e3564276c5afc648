// Package spool keeps one session's records on the worker's disk until the
// server has them. It is a run of files of JSON lines, each named after the
// sequence number of its first.
package spool

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	segmentBytes = 1 << 20
	// Budget is how much may wait for the server. What the kernel and the guest say
	// may take only observationBudget of it; the rest is kept for decisions.
	Budget            = 32 << 20
	observationBudget = 24 << 20
)

// ErrFull means that a decision cannot be recorded until the server takes what waits.
var ErrFull = errors.New("the session's evidence spool is full")

// Spool is safe for concurrent use, with one caller of Next at a time.
type Spool struct {
	dir string
	// syncing makes those who wait for the disk share one sync.
	syncing sync.Mutex

	mu       sync.Mutex
	segments []segment
	file     *os.File
	// next is the next sequence number, and all before synced are durable.
	next, synced int64
	// taken is how much of the first segment the server has.
	taken, waiting int64
	lost           map[string]int64
}

type segment struct{ first, bytes int64 }

// Open opens the spool in dir, with whatever an earlier worker left there.
func Open(dir string) (*Spool, error) {
	s := &Spool{dir: dir, next: 1, lost: map[string]int64{}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		first, errName := strconv.ParseInt(entry.Name(), 10, 64)
		saved, errRead := os.ReadFile(s.path(first))
		// A crash can leave half a line.
		whole := saved[:bytes.LastIndexByte(saved, '\n')+1]
		if err := cmp.Or(errName, errRead); err != nil {
			return nil, err
		} else if err := os.Truncate(s.path(first), int64(len(whole))); err != nil {
			return nil, err
		}
		s.segments, s.waiting = append(s.segments, segment{first, int64(len(whole))}), s.waiting+int64(len(whole))
		s.next = first + int64(bytes.Count(whole, []byte("\n")))
	}
	return s, err
}

func (s *Spool) path(first int64) string { return filepath.Join(s.dir, fmt.Sprintf("%019d", first)) }

// Observe adds what the kernel or the guest said. If it cannot, it counts a gap.
func (s *Spool) Observe(record wire.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting < observationBudget {
		s.writeGapsLocked()
	}
	if s.waiting >= observationBudget || s.writeLocked(record) != nil {
		s.lost[record.Source] += max(record.Count, 1)
	}
}

// Lose counts an observation that was over some other budget.
func (s *Spool) Lose(source string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lost[source]++
}

func (s *Spool) writeGapsLocked() {
	for source, count := range s.lost {
		if s.writeLocked(wire.NewGap(source, count, wire.Gap{Cause: wire.GapOverBudget, What: source + " records"})) == nil {
			delete(s.lost, source)
		}
	}
}

// Decide adds a decision, which must not take effect unless this succeeds. It then
// outlasts the worker, and if it is durable, the machine too.
func (s *Spool) Decide(record wire.Record, durable bool) error {
	s.mu.Lock()
	err := ErrFull
	if s.waiting < Budget {
		err = s.writeLocked(record)
	}
	written := s.next
	s.mu.Unlock()
	if err != nil || !durable {
		return err
	}
	return s.sync(written)
}

func (s *Spool) sync(upTo int64) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	s.mu.Lock()
	done, written := s.synced, s.next
	var paths []string
	for i, held := range s.segments {
		if i == len(s.segments)-1 || s.segments[i+1].first > done {
			paths = append(paths, s.path(held.first))
		}
	}
	if len(s.segments) > 0 && s.segments[len(s.segments)-1].first >= done {
		paths = append(paths, s.dir, filepath.Dir(s.dir), filepath.Dir(filepath.Dir(s.dir))) // the file's name is new too
	}
	s.mu.Unlock()
	if done >= upTo {
		return nil
	}
	for _, path := range paths {
		file, err := os.Open(path)
		if err == nil {
			err = cmp.Or(file.Sync(), file.Close())
		}
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || path == paths[len(paths)-1]) { // else the server has it
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = written
	return nil
}

func (s *Spool) writeLocked(record wire.Record) error {
	record.Sequence = s.next
	line, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if len(s.segments) == 0 || s.segments[len(s.segments)-1].bytes >= segmentBytes {
		s.closeLocked()
		// The file comes first: a segment without one would stop Next for good.
		if err := os.WriteFile(s.path(s.next), nil, 0o600); err != nil {
			return err
		}
		s.segments = append(s.segments, segment{first: s.next})
	}
	last := &s.segments[len(s.segments)-1]
	if s.file == nil {
		if s.file, err = os.OpenFile(s.path(last.first), os.O_WRONLY, 0); err != nil {
			return err
		}
	}
	// At an offset, so that the next line overwrites one that was written in part.
	written, err := s.file.WriteAt(append(line, '\n'), last.bytes)
	if err != nil {
		return err
	}
	s.next, s.waiting, last.bytes = s.next+1, s.waiting+int64(written), last.bytes+int64(written)
	return nil
}

func (s *Spool) closeLocked() {
	_ = s.file.Close()
	s.file = nil
}

// Close leaves the files.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked()
}
