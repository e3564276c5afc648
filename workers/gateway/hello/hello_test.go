package hello

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// script is a connection whose peer has said all that it will.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.out.Write(p) }

func fromGo(name string) []byte {
	conn := &script{in: bytes.NewReader(nil)}
	_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return conn.out.Bytes()
}

func sized(parts ...[]byte) []byte {
	all := slices.Concat(parts...)
	return append([]byte{byte(len(all) >> 8), byte(len(all))}, all...)
}

func record(fragment []byte) []byte { return append([]byte{RecordType, 3, 1}, sized(fragment)...) }

func withExtensions(extensions ...[]byte) []byte {
	return record(append([]byte{1, 0}, sized(make([]byte, 35), sized([]byte{0x13, 1}), []byte{1, 0}, sized(extensions...))...))
}

func serverNames(names ...string) []byte {
	var list []byte
	for _, name := range names {
		list = slices.Concat(list, []byte{0}, sized([]byte(name)))
	}
	return append([]byte{0, 0}, sized(sized(list))...)
}

func TestReadFindsTheName(t *testing.T) {
	var split []byte
	for fragment := range slices.Chunk(fromGo("api.test")[5:], 3) {
		split = append(split, record(fragment)...)
	}
	for _, want := range []Hello{
		{Name: "api.test", Raw: fromGo("api.test")}, {Name: "api.test", Raw: split}, {Raw: fromGo("")},
		{Name: "a.test", Encrypted: true, Raw: withExtensions([]byte{0xfe, 0x0d, 0, 0}, serverNames("a.test"))},
	} {
		got, err := Read(bytes.NewReader(append(slices.Clone(want.Raw), "more"...)))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestReadRefusesWhatAServerCouldReadDifferently(t *testing.T) {
	one := withExtensions(serverNames("a.test"))
	for name, raw := range map[string][]byte{
		"two names":      withExtensions(serverNames("a.test", "b.test")),
		"two extensions": withExtensions(serverNames("a.test"), serverNames("b.test")),
		"NUL":            withExtensions(serverNames("b.test\x00.a.test")),
		"two hellos":     record(slices.Concat(one[5:], one[5:])),
		"empty record":   record(nil),
		"endless":        bytes.Repeat(record([]byte{1, 0xff, 0xff, 0xff}), maxSize),
	} {
		_, err := Read(bytes.NewReader(raw))
		assert.ErrorIs(t, err, ErrMalformed, name)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(fromGo("api.test"))
	f.Add(withExtensions(serverNames("a.test")))
	f.Add(withExtensions(serverNames("a.test", "b.test"), []byte{0xfe, 0x0d, 0, 0}))
	f.Fuzz(func(t *testing.T, raw []byte) {
		hello, err := Read(bytes.NewReader(raw))
		if err != nil {
			return
		}
		require.True(t, bytes.HasPrefix(raw, hello.Raw))
		compare := func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			require.Equal(t, info.ServerName, hello.Name)
			return nil, io.EOF
		}
		_ = tls.Server(&script{in: bytes.NewReader(hello.Raw)}, &tls.Config{GetConfigForClient: compare}).Handshake()
	})
}
