package checkpoint

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protowire"
)

// The files of a file-system checkpoint. Its manifest and its page tables are protocol buffers.
const (
	manifestFile = "fscheckpoint.pb"
	treesFile    = "multitar.img"
	tablesFile   = "pages_meta.img"
	pagesFile    = "pages.img"
)

// The numbers of their fields.
const (
	manifestVersion, manifestMemory, manifestTree = 1, 5, 6
	// Both kinds of entry in a manifest have an ID, and a range of their file.
	entryID, entryStart, entryEnd, memoryPagesStart = 1, 2, 3, 4
	idPath                                          = 2
	tableRange                                      = 3
	rangeStart, rangeEnd, rangeStored               = 1, 2, 5
)

// ErrMalformed is the failure to read a checkpoint.
var ErrMalformed = errors.New("the snapshot's files are malformed, or in a format that this version does not know")

// field has a number or bytes.
type field struct {
	tag    protowire.Number
	number int64
	bytes  []byte
	whole  []byte
}

func eachField(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		tag, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return ErrMalformed
		}
		_, _, head := protowire.ConsumeTag(message)
		f := field{tag: tag, whole: message[:length]}
		switch kind {
		case protowire.VarintType:
			number, _ := protowire.ConsumeVarint(message[head:])
			if f.number = int64(number); number > 1<<60 {
				return ErrMalformed
			}
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(message[head:])
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[length:]
	}
	return nil
}

// flat reads a message whose fields are few and not repeated.
func flat(message []byte) (fields [8]field, _ error) {
	err := eachField(message, func(f field) error {
		if int(f.tag) < len(fields) {
			fields[f.tag] = f
		}
		return nil
	})
	return fields, err
}

// mount is one file system of a checkpoint.
type mount struct {
	path                                           string
	treeStart, treeEnd, tableStart, tableEnd, page int64
	// memory is read on first use.
	memory io.ReaderAt
}

func parseManifest(manifest []byte) (mounts []*mount, _ error) {
	byPath := map[string]*mount{}
	err := eachField(manifest, func(f field) error {
		if f.tag == manifestVersion && f.number != 1 {
			return ErrMalformed
		} else if f.tag != manifestMemory && f.tag != manifestTree {
			return nil
		}
		entry, errEntry := flat(f.bytes)
		id, err := flat(entry[entryID].bytes)
		path := string(id[idPath].bytes)
		if byPath[path] == nil {
			byPath[path] = &mount{path: path}
			mounts = append(mounts, byPath[path])
		}
		if m := byPath[path]; f.tag == manifestTree {
			m.treeStart, m.treeEnd = entry[entryStart].number, entry[entryEnd].number
		} else {
			m.tableStart, m.tableEnd, m.page = entry[entryStart].number, entry[entryEnd].number, entry[memoryPagesStart].number
		}
		return cmp.Or(errEntry, err)
	})
	if len(mounts) == 0 || len(mounts) > 16 {
		return nil, ErrMalformed
	}
	return mounts, err
}

// Move makes the checkpoint of one file system in dir restore at another path.
func Move(dir, path string) error {
	name := filepath.Join(dir, manifestFile)
	manifest, errRead := os.ReadFile(name)
	// Of a field that comes twice the last counts, and messages merge.
	id := protowire.AppendString(protowire.AppendTag(nil, idPath, protowire.BytesType), path)
	override := protowire.AppendBytes(protowire.AppendTag(nil, entryID, protowire.BytesType), id)
	var moved []byte
	err := eachField(manifest, func(f field) error {
		if f.tag == manifestMemory || f.tag == manifestTree {
			f.whole = protowire.AppendBytes(protowire.AppendTag(nil, f.tag, protowire.BytesType), append(f.bytes[:len(f.bytes):len(f.bytes)], override...))
		}
		moved = append(moved, f.whole...)
		return nil
	})
	if err := cmp.Or(errRead, err); err != nil {
		return err
	}
	return os.WriteFile(name, moved, 0o600)
}
