// Package inference follows a model's reply as it passes, in OpenAI's and Anthropic's formats. It holds nothing back.
package inference

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

const (
	// MaxEvent bounds one event of a stream, and a reply that is not streamed.
	MaxEvent = 16 << 20
	// memoryStep is what a reader has without asking, and how much more it asks for at a time.
	memoryStep = 256 << 10
	// valueCost is the most that one JSON value takes once it is decoded.
	valueCost = 256
)

// Reader takes one reply's bytes, in pieces of any size.
type Reader struct {
	gathered
	streamed bool
	// line is what has come of the current line, and data the event's data so far.
	line, data []byte
	afterCR    bool
	take       func(bytes int64) bool
	taken      int64
}

// NewReader keeps the text only if withText. It calls take for more memory.
func NewReader(format string, streamed, withText bool, take func(bytes int64) bool) *Reader {
	return &Reader{gathered: gathered{format: format, withText: withText}, streamed: streamed, take: take}
}

// Taken is the sum of what take has granted.
func (r *Reader) Taken() int64 { return r.taken }

// Feed fails if the reply is not what its format says.
func (r *Reader) Feed(piece []byte) error {
	if !r.streamed {
		return r.keep(&r.data, piece)
	}
	for len(piece) > 0 {
		if r.afterCR {
			piece, r.afterCR = bytes.TrimPrefix(piece, []byte("\n")), false
		}
		end := bytes.IndexAny(piece, "\r\n")
		if end < 0 {
			return r.keep(&r.line, piece)
		} else if err := errors.Join(r.keep(&r.line, piece[:end]), r.endLine()); err != nil {
			return err
		}
		piece, r.afterCR = piece[end+1:], piece[end] == '\r'
	}
	return nil
}

func (r *Reader) keep(into *[]byte, more []byte) error {
	size := int64(len(r.line) + len(r.data) + len(more))
	if size > MaxEvent {
		return errors.New("it has an event or a body of over 16 MiB")
	} else if err := r.makeRoom(size); err != nil {
		return err
	}
	*into = append(*into, more...)
	return nil
}

func (r *Reader) makeRoom(size int64) error {
	for ; size > r.taken+memoryStep; r.taken += memoryStep {
		if !r.take(memoryStep) {
			return errors.New("the sandbox has too many large replies in flight")
		}
	}
	return nil
}

// countValues is at least the number of items in all of some JSON's arrays.
func countValues(data []byte) (count int64) {
	for i, quoted := 0, false; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == ',' || c == '['):
			count++
		}
	}
	return count
}

func (r *Reader) endLine() error {
	line := bytes.TrimPrefix(r.line, []byte("\ufeff"))
	r.line = r.line[:0]
	if data, isData := bytes.CutPrefix(line, []byte("data:")); isData {
		return r.keep(&r.data, append(data, '\n'))
	} else if len(line) > 0 {
		return nil // a comment, or a name that the data repeats
	}
	return r.dispatch()
}

func (r *Reader) dispatch() error {
	data := bytes.TrimSpace(r.data)
	if r.data = r.data[:0]; len(data) == 0 || string(data) == "[DONE]" {
		return nil
	} else if err := r.makeRoom(int64(len(data)) + countValues(data)*valueCost); err != nil {
		return err
	}
	// Providers add fields and change their types, which must not end a call.
	var e event
	if _, broken := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &e)); broken {
		return fmt.Errorf("%.40q is not JSON", data)
	}
	r.see(e)
	return nil
}

// End is for a reply that came whole.
func (r *Reader) End() error {
	if err := r.endLine(); err != nil {
		return err
	}
	return r.dispatch()
}

// Tokens are the provider's count, and are final once it has given that of the whole reply.
func (r *Reader) Tokens() (_ wire.Tokens, final bool) { return r.tokens, r.final }

// Produced is how many bytes the model has said.
func (r *Reader) Produced() int64 { return r.produced }

// Reply is what has been seen.
func (r *Reader) Reply() judged.ModelCall {
	return judged.ModelCall{Format: r.format, Model: r.model, Tokens: r.tokens, Stop: r.stop, Refused: r.refused, Error: r.failure, Transcript: r.transcript()}
}
