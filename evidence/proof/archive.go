package proof

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

// The members of an export. docs/verifying.md describes each.
const (
	ManifestFile   = "manifest"
	CheckpointFile = "checkpoint"
	HandoversFile  = "handovers.json"
	HashesFile     = "hashes"
	RecordsFile    = "records.jsonl"
	// ContentDir holds each record's content under its index.
	ContentDir = "content/"
)

const manifestTitle = "bulkhead export v1\n"

// Manifest is the signed statement of what an export holds.
type Manifest struct {
	Origin    string `json:"origin"`
	SessionID string `json:"session_id,omitempty"`
	TaskID    string `json:"task_id,omitempty"`
	Size      int64  `json:"size"`
	Root      string `json:"root"`
	Records   int64  `json:"records"`
	// Counted is how many records the session or task had, as the sequencer counted them.
	Counted int64 `json:"counted,omitempty"`
	// Selection is the SHA-256 of HashesFile, which says which records those are.
	Selection string `json:"selection"`
}

// Text is what is signed.
func (m Manifest) Text() string {
	encoded, _ := json.Marshal(m) // plain data
	return manifestTitle + string(encoded) + "\n"
}

func (m Manifest) partial() bool { return m.SessionID != "" || m.TaskID != "" }

// AppendHash adds a line of HashesFile: the hash of a record that is in the
// export, or that of a subtree of 2^level which is not.
func AppendHash(buffer []byte, level int, hash tlog.Hash, exported bool) []byte {
	if exported {
		buffer = append(buffer, "record"...)
	} else {
		buffer = strconv.AppendInt(buffer, int64(level), 10)
	}
	return append(base64.StdEncoding.AppendEncode(append(buffer, ' '), hash[:]), '\n')
}

func parseHash(line []byte) (level int, hash tlog.Hash, exported bool, err error) {
	kind, encoded, _ := bytes.Cut(line, []byte(" "))
	if exported = string(kind) == "record"; !exported {
		level, err = strconv.Atoi(string(kind))
	}
	decoded, errHash := base64.StdEncoding.AppendDecode(hash[:0], encoded)
	if err != nil || errHash != nil || len(decoded) != len(hash) {
		return 0, hash, false, fmt.Errorf("%s: the line %.80q is malformed", HashesFile, line)
	}
	return level, tlog.Hash(decoded), exported, nil
}

// archive is an export. Its members are read side by side, each from the start,
// so their order does not matter.
type archive struct{ file *io.SectionReader }

// walk calls visit with each file, until that returns false.
func (a archive) walk(visit func(name string, member io.Reader) (more bool, err error)) error {
	members := tar.NewReader(io.NewSectionReader(a.file, 0, a.file.Size()))
	for {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("it is not a whole tar archive: %w", err)
		}
		if header.Typeflag == tar.TypeDir {
			continue
		} else if header.Typeflag != tar.TypeReg {
			return fmt.Errorf("%.100q is not a plain file", header.Name)
		}
		if more, err := visit(strings.TrimPrefix(header.Name, "./"), members); err != nil || !more {
			return err
		}
	}
}

func (a archive) open(wanted string) (found io.Reader, err error) {
	err = a.walk(func(name string, member io.Reader) (bool, error) {
		if name == wanted {
			found = member
		}
		return found == nil, nil
	})
	if err == nil && found == nil {
		err = fmt.Errorf("%s is missing", wanted)
	}
	return found, err
}

func (a archive) read(name string) ([]byte, error) {
	member, err := a.open(name)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(member, 1<<20))
}

// maxLine is above the longest record that the API can cause.
const maxLine = 32 << 20

// lines takes only a line feed for the end of a line, so that no byte is passed over.
func lines(member io.Reader) *bufio.Scanner {
	scanner := bufio.NewScanner(member)
	scanner.Buffer(make([]byte, 256<<10), maxLine)
	scanner.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n'); end >= 0 {
			return end + 1, data[:end], nil
		} else if atEnd && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return scanner
}

type contentFile struct {
	index  int64
	digest [sha256.Size]byte
}

// inventory hashes the content, in the order of its records. It refuses a member
// that is unknown or there twice, which tar would unpack though nothing checks it.
func (a archive) inventory() (content []contentFile, err error) {
	unseen := []string{ManifestFile, CheckpointFile, HandoversFile, HashesFile, RecordsFile}
	buffer := make([]byte, 256<<10)
	err = a.walk(func(name string, member io.Reader) (bool, error) {
		if i := slices.Index(unseen, name); i >= 0 {
			unseen = slices.Delete(unseen, i, i+1)
			return true, nil
		}
		index, _ := strconv.ParseInt(strings.TrimPrefix(name, ContentDir), 10, 64)
		if name != ContentDir+strconv.FormatInt(index, 10) {
			return false, fmt.Errorf("%.100q does not belong in an export, or is there twice", name)
		}
		hash := sha256.New()
		if _, err := io.CopyBuffer(hash, member, buffer); err != nil {
			return false, fmt.Errorf("%s is cut off: %w", name, err)
		}
		content = append(content, contentFile{index, [sha256.Size]byte(hash.Sum(nil))})
		return true, nil
	})
	slices.SortFunc(content, func(a, b contentFile) int { return cmp.Compare(a.index, b.index) })
	return content, err
}
