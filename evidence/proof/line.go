package proof

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strconv"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// A record's line is one JSON object: its leaf, with the payload's fields added
// before the closing brace. The leaf's last field is the hash of exactly that
// added text, which begins with a salt. So no byte of a line is outside the tree,
// and dropping the payload leaves the leaf.
const (
	hashField = `"payload_hash":"`
	saltField = `"salt":"`
	hashChars = 2 * sha256.Size
)

// Split encodes a record, which must have a salt and no numbers yet, as the fields
// of its leaf and its payload.
func Split(record sdk.Record) (fields, payload []byte, err error) {
	payload, err = json.Marshal(struct {
		Salt    string          `json:"salt"`
		Content *sdk.Content    `json:"content,omitempty"`
		Detail  json.RawMessage `json:"detail,omitempty"`
	}{record.Salt, record.Content, record.Detail})
	if err != nil {
		return nil, nil, err
	}
	payload = payload[1 : len(payload)-1]
	sum := sha256.Sum256(payload)
	record.PayloadHash, record.Salt, record.Content, record.Detail = hex.EncodeToString(sum[:]), "", nil, nil
	fields, err = json.Marshal(record)
	return bytes.TrimPrefix(fields, []byte(`{"index":0,`)), payload, err
}

// Leaf puts a record's numbers before the fields from Split. A seal's count is its own sequence.
func Leaf(index, sequence int64, isSeal bool, fields string) []byte {
	leaf := strconv.AppendInt(append(make([]byte, 0, len(fields)+64), `{"index":`...), index, 10)
	if sequence > 0 {
		leaf = strconv.AppendInt(append(leaf, `,"sequence":`...), sequence, 10)
	}
	if isSeal {
		leaf = strconv.AppendInt(append(leaf, `,"count":`...), sequence, 10)
	}
	return append(append(leaf, ','), fields...)
}

// Join appends a record's line to buffer. An erased record has no payload.
func Join(buffer, leaf, payload []byte) []byte {
	if len(payload) == 0 || len(leaf) == 0 {
		return append(buffer, leaf...)
	}
	buffer = append(append(buffer, leaf[:len(leaf)-1]...), ',')
	return append(append(buffer, payload...), '}')
}

// part reverses Join, building the leaf in buffer. Whatever a line holds, the
// hashes then decide.
func part(buffer, line []byte) (leaf, payload []byte) {
	head, _, found := bytes.Cut(line, []byte(","+saltField))
	if !found || !bytes.HasSuffix(line, []byte("}")) {
		return append(buffer, line...), nil
	}
	return append(append(buffer, head...), '}'), line[len(head)+1 : len(line)-1]
}

func payloadMatches(leaf, payload []byte) bool {
	sum := sha256.Sum256(payload)
	end := make([]byte, 0, len(hashField)+hashChars+2)
	return bytes.HasSuffix(leaf, append(hex.AppendEncode(append(end, hashField...), sum[:]), `"}`...))
}

// contentOf reads the field that follows the salt, without decoding the detail.
func contentOf(payload []byte) (*sdk.Content, error) {
	_, rest, _ := bytes.Cut(payload, []byte(`",`))
	rest, found := bytes.CutPrefix(rest, []byte(`"content":`))
	if !found {
		return nil, nil
	}
	var content sdk.Content
	return &content, json.Unmarshal(rest[:bytes.IndexByte(rest, '}')+1], &content)
}
