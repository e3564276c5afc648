package proof

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Origin names a tenant's log, and its keys.
func Origin(tenantID string) string { return "bulkhead/" + tenantID }

// CheckpointText is what is signed, in the format of c2sp.org/tlog-checkpoint.
func CheckpointText(origin string, tree tlog.Tree) string {
	return fmt.Sprintf("%s\n%d\n%s\n", origin, tree.N, tree.Hash)
}

// handoverTitle keeps a handover from being read as any other note.
const handoverTitle = "bulkhead key handover v1"

// HandoverText is what both keys sign when one follows the other.
func HandoverText(from, to string) string { return handoverTitle + "\n" + from + "\n" + to + "\n" }

// ParseCheckpoint reads a checkpoint without checking who signed it.
func ParseCheckpoint(signed []byte) (origin string, tree tlog.Tree, err error) {
	lines := strings.SplitN(string(Tidy(signed)), "\n", 5)
	if len(lines) < 5 || lines[3] != "" {
		return "", tree, errors.New("it is not a checkpoint")
	}
	size, errSize := strconv.ParseUint(lines[1], 10, 61)
	tree.N = int64(size)
	if tree.Hash, err = tlog.ParseHash(lines[2]); err != nil || errSize != nil {
		return "", tree, errors.New("it is not a checkpoint")
	}
	return lines[0], tree, nil
}

// Tidy undoes what editors and mail do to a note or a key: a byte order mark,
// CRLF, and space around it or at the ends of its lines.
func Tidy(saved []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	var tidy []byte
	for line := range bytes.Lines(bytes.TrimSpace(text)) {
		tidy = append(append(tidy, bytes.TrimRight(line, " \t\r\n")...), '\n')
	}
	return tidy
}

// Keys is one key that an auditor trusts, with those that handovers link it to.
type Keys struct {
	Origin string
	// later holds the trusted key and its successors. A predecessor may have been
	// replaced because it leaked, so it counts only for an earlier checkpoint.
	later, all []note.Verifier
}

// Trust follows handovers, oldest first, both ways from a verifier key.
func Trust(verifierKey string, handovers []string) (*Keys, error) {
	verifierKey = strings.TrimSpace(string(Tidy([]byte(verifierKey))))
	trusted, err := note.NewVerifier(verifierKey)
	if err != nil {
		return nil, fmt.Errorf("%.80q is not a verifier key, as `bulkhead evidence key` prints it", verifierKey)
	}
	var links [][2]string
	for _, handover := range handovers {
		link, err := openHandover(handover)
		if err != nil {
			return nil, fmt.Errorf("a handover between keys is not genuine: %w", err)
		}
		links = append(links, link)
	}
	keys := &Keys{Origin: trusted.Name(), later: append(follow(links, verifierKey, 0), trusted)}
	slices.Reverse(links)
	keys.all = append(follow(links, verifierKey, 1), keys.later...)
	return keys, nil
}

// follow walks the links that have the last key found on one side.
func follow(links [][2]string, key string, side int) (found []note.Verifier) {
	for _, link := range links {
		if link[side] == key {
			key = link[1-side]
			verifier, _ := note.NewVerifier(key) // openHandover has used it
			found = append(found, verifier)
		}
	}
	return found
}

func openHandover(signed string) (link [2]string, err error) {
	lines := strings.SplitN(signed, "\n", 4)
	if len(lines) < 4 {
		return link, errors.New("it is malformed")
	}
	link = [2]string{lines[1], lines[2]}
	for _, key := range link {
		verifier, err := note.NewVerifier(key)
		if err != nil {
			return link, err
		}
		if opened, err := note.Open([]byte(signed), note.VerifierList(verifier)); err != nil || opened.Text != HandoverText(link[0], link[1]) {
			return link, errors.New("both keys must have signed it")
		}
	}
	return link, nil
}

func open(signed []byte, verifiers []note.Verifier) (text string, err error) {
	opened, err := note.Open(signed, note.VerifierList(verifiers...))
	if _, unknown := errors.AsType[*note.UnverifiedNoteError](err); unknown {
		return "", errors.New("it was not signed by this key, or by one that this key vouches for")
	} else if err != nil {
		return "", fmt.Errorf("its signature does not hold: %w", err)
	}
	return opened.Text, nil
}

func (k *Keys) checkpoint(signed []byte, verifiers []note.Verifier) (tlog.Tree, error) {
	origin, tree, err := ParseCheckpoint(signed)
	if err != nil {
		return tree, err
	}
	if origin != k.Origin {
		return tree, fmt.Errorf("it is from the log %.80q, and the key is for %q", origin, k.Origin)
	}
	_, err = open(Tidy(signed), verifiers)
	return tree, err
}

// Checkpoint returns the tree that the trusted key or a successor signed.
func (k *Keys) Checkpoint(signed []byte) (tlog.Tree, error) { return k.checkpoint(signed, k.later) }

// EarlierCheckpoint also accepts the keys that came before the trusted one.
func (k *Keys) EarlierCheckpoint(signed []byte) (tlog.Tree, error) {
	return k.checkpoint(signed, k.all)
}

// CheckConsistency checks the API's proof that a tree extends an earlier one.
func CheckConsistency(earlier, later tlog.Tree, given *sdk.Proof) error {
	hashes, err := parseHashes(given)
	if err != nil || earlier.N == 0 {
		return err
	}
	return tlog.CheckTree(hashes, later.N, later.Hash, earlier.N, earlier.Hash)
}

// CheckInclusion checks the API's proof that its leaf is in a tree.
func CheckInclusion(tree tlog.Tree, index int64, given *sdk.Proof) error {
	hashes, err := parseHashes(given)
	return cmp.Or(err, tlog.CheckRecord(hashes, tree.N, tree.Hash, index, tlog.RecordHash([]byte(given.Leaf))))
}

func parseHashes(given *sdk.Proof) (hashes []tlog.Hash, err error) {
	for _, text := range given.Hashes {
		hash, failed := tlog.ParseHash(text)
		hashes, err = append(hashes, hash), cmp.Or(err, failed)
	}
	return hashes, err
}
