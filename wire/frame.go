package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// FrameKind says what a frame's payload is.
type FrameKind byte

// A command's stream is FrameStart, then any output and gaps, then FrameEnd.
// Offsets count the bytes of all outputs together, gaps included.
const (
	FrameStart   FrameKind = iota + 1 // Started, as JSON
	FrameStdout                       // raw bytes
	FrameStderr                       // raw bytes
	FrameGap                          // a count of bytes that are no longer held
	FrameEnd                          // Outcome, as JSON
	FrameDisplay                      // raw bytes: a cell's lines of JSON, with no other frame inside a line
)

const (
	// MaxFrame bounds a frame's payload.
	MaxFrame = 64 << 10
	// maxGap keeps sums of offsets far from overflow.
	maxGap = 1 << 48

	frameHeader = 5
)

// Frame is one piece of a command's stream.
type Frame struct {
	Kind    FrameKind
	Payload []byte
}

// JSONFrame returns a frame that carries one of this package's messages.
func JSONFrame[Message Started | Outcome](kind FrameKind, message Message) Frame {
	payload, _ := json.Marshal(message) // these types always encode
	return Frame{kind, payload}
}

// GapFrame returns a frame that stands for length bytes of missing output.
func GapFrame(length int64) Frame {
	return Frame{FrameGap, binary.BigEndian.AppendUint64(nil, uint64(length))}
}

// Span is how far the frame moves the offset.
func (f Frame) Span() int64 {
	switch f.Kind {
	case FrameStdout, FrameStderr, FrameDisplay:
		return int64(len(f.Payload))
	case FrameGap:
		return int64(binary.BigEndian.Uint64(f.Payload))
	default:
		return 0
	}
}

// Skip returns an output or gap frame without its first n bytes.
func (f Frame) Skip(n int64) Frame {
	if f.Kind == FrameGap {
		return GapFrame(f.Span() - n)
	}
	return Frame{f.Kind, f.Payload[n:]}
}

// Append appends the encoded frame to buffer.
func (f Frame) Append(buffer []byte) []byte {
	buffer = append(buffer, byte(f.Kind))
	buffer = binary.BigEndian.AppendUint32(buffer, uint32(len(f.Payload)))
	return append(buffer, f.Payload...)
}

// Size is the length of the encoded frame.
func (f Frame) Size() int64 { return frameHeader + int64(len(f.Payload)) }

// ReadFrame reads one frame. It returns io.EOF only between frames.
func ReadFrame(r io.Reader) (Frame, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	kind, size := FrameKind(header[0]), binary.BigEndian.Uint32(header[1:])
	if kind < FrameStart || kind > FrameDisplay || size == 0 || size > MaxFrame {
		return Frame{}, fmt.Errorf("malformed frame of kind %d and %d bytes", kind, size)
	}
	frame := Frame{kind, make([]byte, size)}
	if _, err := io.ReadFull(r, frame.Payload); errors.Is(err, io.EOF) {
		return Frame{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Frame{}, err
	}
	if kind == FrameGap && (size != 8 || frame.Span() <= 0 || frame.Span() > maxGap) {
		return Frame{}, errors.New("malformed gap frame")
	}
	return frame, nil
}

// Frame writes a frame and sends it at once. The last goes with the end of the reply, so
// that a reader who stops there has read it all, and can use the connection again.
func (r *Response) Frame(frame Frame) error {
	if _, err := r.Write(frame.Append(make([]byte, 0, frame.Size()))); err != nil || frame.Kind == FrameEnd {
		return err
	}
	return r.Flush()
}
