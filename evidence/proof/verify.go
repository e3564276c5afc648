package proof

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

// Report is what an export was found to hold.
type Report struct {
	Manifest
	Erased int64 `json:"erased"`
	Gaps   int64 `json:"gaps"`
	// Open lists the sessions of a partial export that have no seal yet.
	Open []string `json:"open_sessions,omitempty"`
	// Since is the size of the earlier checkpoint that the tree extends.
	Since *int64 `json:"since,omitempty"`
}

// Verify checks an export against a verifier key, and against an earlier
// checkpoint if one is given. A fault in a record is a *BadRecord.
func Verify(export *io.SectionReader, verifierKey string, earlier []byte) (*Report, error) {
	a := archive{export}
	keys, tree, manifest, err := a.signed(verifierKey)
	if err != nil {
		return nil, err
	}
	report := &Report{Manifest: manifest}
	var since *tlog.Tree
	if earlier != nil {
		signed, err := keys.EarlierCheckpoint(earlier)
		if err != nil {
			return nil, fmt.Errorf("the earlier checkpoint: %w", err)
		}
		since, report.Since = &signed, &signed.N
	}
	// The hashes come first. Once they are known to be the tree's, they can name a bad record.
	if err := a.checkHashes(tree, manifest, since); err != nil {
		return nil, err
	}
	return report, a.checkRecords(report)
}

func (a archive) signed(verifierKey string) (keys *Keys, tree tlog.Tree, manifest Manifest, err error) {
	listed, errHandovers := a.read(HandoversFile)
	checkpoint, errCheckpoint := a.read(CheckpointFile)
	statement, errManifest := a.read(ManifestFile)
	var handovers []string
	if err = cmp.Or(errManifest, errCheckpoint, errHandovers); err == nil && json.Unmarshal(listed, &handovers) != nil {
		err = fmt.Errorf("%s is malformed", HandoversFile)
	}
	if err == nil {
		keys, err = Trust(verifierKey, handovers)
	}
	if err != nil {
		return nil, tree, manifest, err
	}
	if tree, err = keys.Checkpoint(checkpoint); err != nil {
		return nil, tree, manifest, fmt.Errorf("the checkpoint: %w", err)
	}
	text, err := open(statement, keys.later)
	if err != nil {
		return nil, tree, manifest, fmt.Errorf("the manifest: %w", err)
	}
	encoded, titled := strings.CutPrefix(text, manifestTitle)
	if !titled || json.Unmarshal([]byte(encoded), &manifest) != nil {
		err = errors.New("the manifest is of a kind that this bulkhead does not know")
	} else if manifest.Origin != keys.Origin || manifest.Size != tree.N || manifest.Root != tree.Hash.String() {
		err = errors.New("the manifest is for another checkpoint")
	}
	return keys, tree, manifest, err
}

func (a archive) checkHashes(tree tlog.Tree, manifest Manifest, since *tlog.Tree) error {
	member, err := a.open(HashesFile)
	if err != nil {
		return err
	}
	var frontier Frontier
	var scratch []tlog.Hash
	var exported int64
	then, selection := frontier.Tree(), sha256.New()
	scanner := lines(io.TeeReader(member, selection))
	for scanner.Scan() {
		level, hash, included, err := parseHash(scanner.Bytes())
		if err == nil {
			scratch, err = frontier.Push(level, hash, scratch[:0])
		}
		if err != nil {
			return err
		}
		if included {
			exported++
		}
		if since != nil && frontier.Size == since.N {
			then = frontier.Tree()
		}
	}
	switch {
	case scanner.Err() != nil:
		return fmt.Errorf("%s: %w", HashesFile, scanner.Err())
	case frontier.Tree() != tree:
		return errors.New("the hashes do not add up to the signed checkpoint: the log was rewritten")
	case exported != manifest.Records || hex.EncodeToString(selection.Sum(nil)) != manifest.Selection:
		return fmt.Errorf("the export does not hold the %d records that its manifest was signed for", manifest.Records)
	case since == nil || then == *since:
		return nil
	case since.N > tree.N:
		return fmt.Errorf("the log has %d records, but had %d at the earlier checkpoint: it was cut short, or the export is the older", tree.N, since.N)
	case since.N != then.N:
		return errors.New("this partial export cannot be checked against that checkpoint; export again with --since")
	default:
		return fmt.Errorf("the first %d records are not those of the earlier checkpoint: the log was rewritten", since.N)
	}
}
