package trace

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// The types of message, from gVisor's common.proto.
const (
	messageExec       = 3
	messageRaw        = 6
	messageConnect    = 10
	messageExecveCall = 11
)

// What a record keeps of a command line.
const (
	maxArgs      = 256
	maxArgvBytes = 16 << 10
	maxPathBytes = 4096
)

// message is the few fields that are read. The environment is never among them.
type message struct {
	kind    uint16
	dropped uint32
	wire.Process
	thread int32
	cwd    string
	// exited is set for a point at a call's end.
	exited bool
	errno  syscall.Errno

	argv      []string
	argvBytes int
	truncated bool
	mode      uint32
	owner     uint32

	number  uint64
	args    [3]int64
	address []byte
}

// field is a varint's value, or else the bytes of a string or a message.
type field struct {
	number protowire.Number
	value  uint64
	bytes  []byte
}

func eachField(body []byte, visit func(field)) (ok bool) {
	for len(body) > 0 {
		number, kind, n := protowire.ConsumeTag(body)
		if n < 0 {
			return false
		}
		body = body[n:]
		f := field{number: number}
		switch kind {
		case protowire.VarintType:
			f.value, n = protowire.ConsumeVarint(body)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(body)
		case protowire.StartGroupType: // it nests, and gVisor has none
			return false
		default:
			n = protowire.ConsumeFieldValue(number, kind, body)
		}
		if n < 0 {
			return false
		}
		body = body[n:]
		visit(f)
	}
	return true
}

func parse(packet []byte) (m message, ok bool) {
	const headerSize = 8
	if len(packet) < headerSize {
		return m, false
	}
	size := int(binary.LittleEndian.Uint16(packet))
	m.kind, m.dropped = binary.LittleEndian.Uint16(packet[2:]), binary.LittleEndian.Uint32(packet[4:])
	if size < headerSize || size > len(packet) {
		return m, false
	}
	return m, eachField(packet[size:], m.take)
}

func (m *message) take(f field) {
	type place struct {
		kind   uint16
		number protowire.Number
	}
	switch (place{m.kind, f.number}) {
	case place{m.kind, 1}:
		eachField(f.bytes, m.takeContext)
	case place{messageRaw, 2}, place{messageConnect, 2}, place{messageExecveCall, 2}:
		m.exited = true
		eachField(f.bytes, func(f field) {
			if f.number == 2 {
				m.errno = syscall.Errno(f.value)
			}
		})
	case place{messageExec, 2}, place{messageExecveCall, 6}:
		m.Program = text(f.bytes, maxPathBytes)
	case place{messageExec, 3}, place{messageExecveCall, 7}:
		m.takeArgument(f.bytes)
	case place{messageExec, 5}:
		m.mode = uint32(f.value)
	case place{messageExec, 6}:
		m.owner = uint32(f.value)
	case place{messageRaw, 4}:
		m.number = f.value
	case place{messageRaw, 5}, place{messageRaw, 6}, place{messageRaw, 7}:
		m.args[f.number-5] = int64(int32(f.value)) // all that are kept are C ints
	case place{messageConnect, 6}:
		m.address = f.bytes
	}
}

func (m *message) takeContext(f field) {
	switch f.number {
	case 2:
		m.thread = int32(f.value)
	case 4:
		m.PID = int32(f.value)
	case 7:
		eachField(f.bytes, func(f field) {
			if into := map[protowire.Number]*uint32{1: &m.UID, 2: &m.EUID, 4: &m.GID, 5: &m.EGID}[f.number]; into != nil {
				*into = uint32(f.value)
			}
		})
	case 8:
		m.cwd = text(f.bytes, maxPathBytes)
	case 10:
		m.PPID = int32(f.value)
	}
}

func (m *message) takeArgument(argument []byte) {
	room := maxArgvBytes - m.argvBytes
	if len(m.argv) == maxArgs || room == 0 {
		m.truncated = true
		return
	}
	m.argv, m.truncated = append(m.argv, text(argument, room)), len(argument) > room
	m.argvBytes += min(len(argument), room)
}

func text(bytes []byte, limit int) string {
	return strings.ToValidUTF8(string(bytes[:min(len(bytes), limit)]), "\ufffd")
}

// peer decodes a sockaddr. host is empty unless it is an IP address.
func peer(raw []byte) (family, address, host string) {
	if len(raw) < 2 {
		return "unknown", "", ""
	}
	number := binary.LittleEndian.Uint16(raw)
	inet := func(family string, ip []byte) (string, string, string) {
		parsed, _ := netip.AddrFromSlice(ip)
		return family, netip.AddrPortFrom(parsed, binary.BigEndian.Uint16(raw[2:])).String(), parsed.Unmap().String()
	}
	switch {
	case number == unix.AF_INET && len(raw) >= 8:
		return inet("inet", raw[4:8])
	case number == unix.AF_INET6 && len(raw) >= 24:
		return inet("inet6", raw[8:24])
	case number == unix.AF_UNIX && len(raw) > 2 && raw[2] == 0:
		return "unix", "@" + text(bytes.TrimRight(raw[3:], "\x00"), maxPathBytes), ""
	case number == unix.AF_UNIX:
		name, _, _ := bytes.Cut(raw[2:], []byte{0})
		return "unix", text(name, maxPathBytes), ""
	default:
		return strconv.Itoa(int(number)), "", ""
	}
}
