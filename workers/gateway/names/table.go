// Package names answers a sandbox's DNS queries without asking anyone. Every name
// gets a synthetic address, which is its hash, so that addresses stay good when a
// worker restarts or a snapshot is restored elsewhere.
package names

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"
)

const (
	// The pool is 198.18.0.0/15, less the /30 of the sandbox's own link.
	firstAddress = 198<<24 | 18<<16 | 4
	poolSize     = 1<<17 - 4
	// generation is how many names are remembered for certain. At most twice as many are.
	generation = 1024
)

// Address returns a canonical name's address. Two names can share one.
func Address(name string) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	var address [4]byte
	binary.BigEndian.PutUint32(address[:], firstAddress+binary.BigEndian.Uint32(sum[:])%poolSize)
	return netip.AddrFrom4(address)
}

// Synthetic reports whether an address could be some name's.
func Synthetic(address netip.Addr) bool {
	return address.Is4() && binary.BigEndian.Uint32(address.AsSlice())-firstAddress < poolSize
}

// Table remembers which names were looked up lately. The zero value is ready.
type Table struct {
	mu           sync.Mutex
	young, older map[netip.Addr][]string
	count        int
}

// Add reports whether the name is new to the table.
func (t *Table) Add(name string) bool {
	address := Address(name)
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Contains(t.young[address], name) {
		return false
	}
	known := slices.Contains(t.older[address], name)
	if t.young == nil || t.count == generation {
		t.older, t.young, t.count = t.young, map[netip.Addr][]string{}, 0
	}
	t.young[address] = append(t.young[address], name)
	t.count++
	return !known
}

// At returns the remembered names that have an address.
func (t *Table) At(address netip.Addr) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := slices.Concat(t.young[address], t.older[address])
	slices.Sort(found)
	return slices.Compact(found)
}

// All returns the names that are remembered, the older first.
func (t *Table) All() (all []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, generation := range []map[netip.Addr][]string{t.older, t.young} {
		for _, names := range generation {
			all = append(all, names...)
		}
	}
	return all
}
