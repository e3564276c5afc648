package main

import (
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const ok = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"

var started = ok + frame(wire.FrameStart, `{"pid":7}`)

// moods give all that is sent in answer to a call, from its status line on.
var moods = map[string]func() io.Reader{
	"endless text":    always(ok+`{"name":"`, "a"),
	"endless list":    always(ok+`{"items":[`, `{},`),
	"endless depth":   always(ok, "["),
	"endless headers": always("HTTP/1.1 200 OK\r\n", "X: y\r\n"),
	"endless interim": always("", "HTTP/1.1 103 Early Hints\r\n\r\n"),
	"endless error":   always("HTTP/1.1 422 No\r\n\r\n"+`{"code":"invalid","message":"`, "a"),
	"endless display": always(started, frame(wire.FrameDisplay, strings.Repeat("[", wire.MaxFrame))),
	"endless results": always(started, frame(wire.FrameDisplay, `{"result":{"json":[`+strings.Repeat("{},", 20_000)+"0]}}\n")),
	"tiny frames":     always(started, frame(wire.FrameStdout, "a")+frame(wire.FrameStderr, "b")),
	"huge gaps":       always(started, string(wire.GapFrame(1<<48).Append(nil))),
	"huge frame":      always(started+"\x02\xff\xff\xff\xff", "a"),
	"huge length":     always("HTTP/1.1 200 OK\r\nContent-Length: 9000000000000000000\r\n\r\n", "a"),
	"upgrade":         always("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n", "a"),
	"redirect":        once("HTTP/1.1 307 There\r\nLocation: http://127.0.0.1:1/\r\n\r\n"),
	"false refusal":   once("HTTP/1.1 422 No\r\n\r\n" + `{"code":"internal","message":"\u0000\u001b[2J\ud800"}`),
	"false exit":      once(started + frame(wire.FrameEnd, `{"exit":{"code":-70000}}`)),
	"cut short":       once(started + "\x02\x00\x00\x10"),
	"short length":    once("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"),
	"not HTTP":        func() io.Reader { return rand.NewChaCha8([32]byte{1}) },
	"noise":           func() io.Reader { return io.MultiReader(strings.NewReader(ok), rand.NewChaCha8([32]byte{2})) },
	"slow":            func() io.Reader { return io.MultiReader(strings.NewReader(ok), drip(time.Second)) },
	"silent":          func() io.Reader { return drip(time.Hour) },
}

func frame(kind wire.FrameKind, payload string) string {
	return string(wire.Frame{Kind: kind, Payload: []byte(payload)}.Append(nil))
}

func once(text string) func() io.Reader {
	return func() io.Reader { return strings.NewReader(text) }
}

func always(first, again string) func() io.Reader {
	return func() io.Reader {
		return io.MultiReader(strings.NewReader(first), &loop{text: strings.Repeat(again, 1+(32<<10)/len(again))})
	}
}

type loop struct {
	text string
	at   int
}

func (l *loop) Read(p []byte) (int, error) {
	n := copy(p, l.text[l.at:])
	l.at = (l.at + n) % len(l.text)
	return n, nil
}

// drip sends a space each time that this has passed.
type drip time.Duration

func (d drip) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(d))
	return copy(p, " "), nil
}
