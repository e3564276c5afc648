package gateway

import (
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

const dnsPort = 53

func (s *Session) answerAll() {
	packet := make([]byte, names.MaxQuery)
	for {
		size, from, err := s.config.DNS.ReadFrom(packet)
		if err != nil && !s.again(err) {
			return
		} else if err != nil {
			continue
		}
		if reply := s.answer(packet[:size]); reply != nil {
			_, _ = s.config.DNS.WriteTo(reply, from) // a resolver asks again
		}
	}
}

func (s *Session) answerStream(conn net.Conn) {
	query := make([]byte, names.MaxQuery)
	for conn.SetDeadline(time.Now().Add(handshakeTimeout)) == nil {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > names.MaxQuery {
			return
		}
		if _, err := io.ReadFull(conn, query[:size]); err != nil {
			return
		}
		reply := s.answer(query[:size])
		if reply == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// answer needs no record to go on, since a query never leaves.
func (s *Session) answer(query []byte) (reply []byte) {
	_ = s.contain(func() error {
		if err := s.queries.Wait(s.ctx); err != nil {
			return err
		}
		var name string
		if reply, name = names.Answer(query); name == "" || !s.names.Add(name) {
			return nil
		}
		if count := s.lookups.Add(1); count <= maxLookups {
			return s.record(Event{Type: EventLookup, Request: policy.Request{Host: name}, Truncated: count == maxLookups}, false)
		}
		return nil
	})
	return reply
}
