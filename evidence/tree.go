package evidence

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// logRow is a tenant's row in logs.
type logRow struct {
	store.Owned
	Size int64
	// SealedFrontier is sealed so that the database alone cannot have a rewritten tree signed.
	SealedFrontier []byte
	// Logged is when the last record was sequenced. It never goes back.
	Logged           int64
	RetentionSeconds int64
	// Swept is how many records retention has been through.
	Swept int64
}

func (logRow) TableName() string { return "logs" }

// head is a tenant's tree as one transaction sees it.
type head struct {
	logRow
	tx       *store.Tx
	key      seal.Key
	frontier proof.Frontier
}

func frontierLabel(size int64) string { return "frontier " + strconv.FormatInt(size, 10) }

func (l *Log) readHead(tx *store.Tx, clauses ...store.Clause) (*head, error) {
	key, errKey := l.Key(tx)
	row, err := store.Maybe[logRow](tx, clauses...)
	if err := cmp.Or(errKey, err); err != nil {
		return nil, err
	}
	h := &head{logRow: *cmp.Or(row, &logRow{}), tx: tx, key: key}
	roots, err := key.Open(frontierLabel(h.Size), h.SealedFrontier)
	h.frontier = proof.Frontier{Size: h.Size, Roots: splitHashes(roots)}
	if err != nil || len(h.frontier.Roots) != bits.OnesCount64(uint64(h.Size)) {
		return nil, fmt.Errorf("the tree of %s was altered in the database: %w", tx.TenantID(), seal.ErrBroken)
	}
	return h, nil
}

// lockHead makes all that changes a tenant's log take turns.
func (l *Log) lockHead(tx *store.Tx) (*head, error) {
	h, err := l.readHead(tx, store.ForUpdate)
	if err != nil || h.TenantID != "" {
		return h, err
	}
	if err := store.Upsert(tx, &logRow{}, store.Set{"size": store.Expr("logs.size")}); err != nil {
		return nil, err
	}
	return l.readHead(tx, store.ForUpdate)
}

// view reads a tenant's tree, with all that has been committed in it.
func view[Result any](ctx context.Context, l *Log, tenantID string, read func(*head) (Result, error)) (result Result, err error) {
	if err := l.Flush(ctx, tenantID); err != nil {
		return result, err
	}
	return peek(ctx, l, tenantID, read)
}

// peek is view without the wait for what is not sequenced yet.
func peek[Result any](ctx context.Context, l *Log, tenantID string, read func(*head) (Result, error)) (Result, error) {
	return store.View(ctx, l.DB, store.Tenant(tenantID), func(tx *store.Tx) (result Result, err error) {
		h, err := l.readHead(tx)
		if err != nil {
			return result, err
		}
		return read(h)
	})
}

func splitHashes(joined []byte) (hashes []tlog.Hash) {
	for ; len(joined) >= tlog.HashSize; joined = joined[tlog.HashSize:] {
		hashes = append(hashes, tlog.Hash(joined))
	}
	return hashes
}

func joinHashes(joined []byte, hashes []tlog.Hash) []byte {
	for _, hash := range hashes {
		joined = append(joined, hash[:]...)
	}
	return joined
}

// tileHashes is as many as fit on one page of a database.
const tileHashes = 120

// treeTile is a run of hashes in tlog's order of storage, which only ever appends.
type treeTile struct {
	store.Owned
	Number int64 `gorm:"primaryKey;autoIncrement:false"`
	Hashes []byte
}

// grow stores the hashes that the frontier has gained.
func (h *head) grow(added []tlog.Hash) error {
	number := tlog.StoredHashCount(h.Size) / tileHashes
	last := store.Where("number = ?", number)
	partial, errRead := store.Maybe[treeTile](h.tx, last)
	_, errDelete := store.Delete[treeTile](h.tx, last)
	var rows [][]any
	for tile := range slices.Chunk(joinHashes(cmp.Or(partial, &treeTile{}).Hashes, added), tileHashes*tlog.HashSize) {
		rows = append(rows, []any{number + int64(len(rows)), tile})
	}
	h.Size = h.frontier.Size
	h.SealedFrontier = h.key.Seal(frontierLabel(h.Size), joinHashes(nil, h.frontier.Roots))
	return cmp.Or(errRead, errDelete, store.InsertMany[treeTile](h.tx, "number, hashes", rows),
		store.Write(h.tx, &h.logRow, "size", "sealed_frontier", "logged"))
}

// hashReader reads stored hashes, each tile once.
func (h *head) hashReader() tlog.HashReaderFunc {
	tiles := map[int64][]tlog.Hash{}
	return func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			number, offset := index/tileHashes, int(index%tileHashes)
			if tiles[number] == nil {
				tile, err := store.Maybe[treeTile](h.tx, store.Where("number = ?", number))
				if err != nil {
					return nil, err
				}
				tiles[number] = splitHashes(cmp.Or(tile, &treeTile{}).Hashes)
			}
			if offset >= len(tiles[number]) {
				return nil, fmt.Errorf("the tree of %s lacks hash %d", h.TenantID, index)
			}
			hashes = append(hashes, tiles[number][offset])
		}
		return hashes, nil
	}
}

func (h *head) checkSize(size int64) error {
	if size > h.Size {
		return problem.Invalid("size", "the log has %d records", h.Size)
	}
	return nil
}

func showProof(hashes []tlog.Hash, leaf []byte) *sdk.Proof {
	shown := &sdk.Proof{Hashes: []string{}, Leaf: string(leaf)}
	for _, hash := range hashes {
		shown.Hashes = append(shown.Hashes, hash.String())
	}
	return shown
}

// ProveInclusion proves that a record is in the tree of that size.
func (l *Log) ProveInclusion(ctx context.Context, tenantID string, index, size int64) (*sdk.Proof, error) {
	return view(ctx, l, tenantID, func(h *head) (*sdk.Proof, error) {
		if index >= size {
			return nil, problem.Invalid("index", "must be below size")
		} else if err := h.checkSize(size); err != nil {
			return nil, err
		}
		row, err := h.row(index)
		if err != nil {
			return nil, err
		}
		hashes, err := tlog.ProveRecord(size, index, h.hashReader())
		return showProof(hashes, row.Leaf), err
	})
}

// ProveConsistency proves that the tree of that size extends the earlier one.
func (l *Log) ProveConsistency(ctx context.Context, tenantID string, earlierSize, size int64) (*sdk.Proof, error) {
	return view(ctx, l, tenantID, func(h *head) (*sdk.Proof, error) {
		if earlierSize > size {
			return nil, problem.Invalid("earlier_size", "must not be above size")
		} else if err := h.checkSize(size); err != nil || earlierSize == 0 {
			return showProof(nil, nil), err
		}
		hashes, err := tlog.ProveTree(size, earlierSize, h.hashReader())
		return showProof(hashes, nil), err
	})
}
