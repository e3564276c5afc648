package names

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func query(t testing.TB, name string, kind uint16) []byte {
	packed, err := new(dns.Msg).SetQuestion(name, kind).SetEdns0(1232, false).Pack()
	require.NoError(t, err)
	return packed
}

func TestAnswers(t *testing.T) {
	for _, c := range []struct {
		asked         string
		kind          uint16
		code          int
		name, address string
	}{
		{"API.Test.", dns.TypeA, dns.RcodeSuccess, "api.test", Address("api.test").String()},
		{"api.test.", dns.TypeAAAA, dns.RcodeSuccess, "api.test", ""},
		{"api.test.", dns.TypeHTTPS, dns.RcodeSuccess, "api.test", ""},
		{"app.localhost.", dns.TypeA, dns.RcodeSuccess, "", "127.0.0.1"},
		{"10.0.0.1.", dns.TypeA, dns.RcodeNameError, "", ""},
		{`a\.b.test.`, dns.TypeA, dns.RcodeNameError, "", ""},
		{"2.0.18.198.in-addr.arpa.", dns.TypePTR, dns.RcodeNameError, "", ""},
	} {
		reply, name := Answer(query(t, c.asked, c.kind))
		var answer dns.Msg
		require.NoError(t, answer.Unpack(reply))
		var address string
		for _, record := range answer.Answer {
			address += record.(*dns.A).A.String()
		}
		assert.Equal(t, []any{c.code, c.name, c.address}, []any{answer.Rcode, name, address}, c.asked)
		again, _ := Answer(reply)
		assert.Nil(t, again, "a reply is never answered")
	}
}

func TestTableIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	var table Table
	assert.True(t, table.Add("db.test"))
	for i := range 20 * generation {
		name := fmt.Sprintf("n%d.test", i)
		require.True(t, Synthetic(Address(name)))
		table.Add(name)
		if i%(generation/2) == 0 {
			require.False(t, table.Add("db.test"))
		}
	}
	assert.Contains(t, table.At(Address("db.test")), "db.test")
	assert.LessOrEqual(t, len(table.young)+len(table.older), 2*generation)
	for _, address := range []string{"198.18.0.1", "198.18.0.3", "198.20.0.0", "198.17.255.255", "::1"} {
		assert.False(t, Synthetic(netip.MustParseAddr(address)), address)
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(query(f, "api.test.", dns.TypeA))
	f.Add(query(f, "xn--bcher-kva.test.", dns.TypeTXT))
	f.Add([]byte("\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, asked []byte) {
		reply, name := Answer(asked)
		if reply == nil {
			return
		}
		var answer dns.Msg
		require.NoError(t, answer.Unpack(reply))
		require.Equal(t, asked[:2], reply[:2])
		require.LessOrEqual(t, len(reply), 512)
		if name != "" && len(answer.Answer) > 0 {
			require.Equal(t, Address(name).String(), answer.Answer[0].(*dns.A).A.String())
		}
	})
}
