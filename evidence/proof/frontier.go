// Package proof holds the formats that an auditor relies on, and checks them
// offline: leaves, checkpoints, handovers between keys, and exports. It needs no
// database.
package proof

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// Frontier is the roots of a tree's complete subtrees, largest first. It is all
// that is needed to extend the tree and to compute its root.
type Frontier struct {
	Size  int64
	Roots []tlog.Hash
}

// Push adds a subtree of 2^level records, and appends to stored each hash that
// this completes. For a single record, that is tlog's order of storage.
func (f *Frontier) Push(level int, hash tlog.Hash, stored []tlog.Hash) ([]tlog.Hash, error) {
	if level < 0 || level > 60 || f.Size%(1<<level) != 0 || f.Size+1<<level > 1<<61 {
		return nil, fmt.Errorf("a subtree of height %d cannot follow %d records", level, f.Size)
	}
	stored = append(stored, hash)
	for taken := f.Size >> level; taken&1 == 1; taken >>= 1 {
		last := len(f.Roots) - 1
		hash, f.Roots = tlog.NodeHash(f.Roots[last], hash), f.Roots[:last]
		stored = append(stored, hash)
	}
	f.Size, f.Roots = f.Size+1<<level, append(f.Roots, hash)
	return stored, nil
}

// Tree returns the size and the root.
func (f *Frontier) Tree() tlog.Tree {
	root := tlog.Hash(sha256.Sum256(nil))
	for i, hash := range slices.Backward(f.Roots) {
		if i < len(f.Roots)-1 {
			hash = tlog.NodeHash(hash, root)
		}
		root = hash
	}
	return tlog.Tree{N: f.Size, Hash: root}
}
