package names

import (
	"net"
	"strings"

	"github.com/miekg/dns"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

const (
	// MaxQuery is the size of the largest query that is answered.
	MaxQuery = 1232
	// A short life makes caching clients refill a Table that a restart has emptied.
	ttlSeconds = 30
)

// Answer returns the reply to a query, or nil if it deserves none, and the
// canonical name that was asked about, if it is a valid one.
func Answer(query []byte) (reply []byte, name string) {
	var asked, answer dns.Msg
	if len(query) > MaxQuery || asked.Unpack(query) != nil || asked.Response {
		return nil, ""
	}
	answer.SetReply(&asked)
	answer.Authoritative, answer.RecursionAvailable, answer.Compress = true, true, true
	switch {
	case asked.Opcode != dns.OpcodeQuery:
		answer.Rcode = dns.RcodeNotImplemented
	case len(asked.Question) != 1 || asked.Question[0].Qclass != dns.ClassINET:
		answer.Rcode = dns.RcodeFormatError
	default:
		name = resolve(asked.Question[0], &answer)
	}
	reply, err := answer.Pack()
	if err != nil {
		return nil, ""
	}
	return reply, name
}

// resolve gives a name one A record, and none of any other type.
func resolve(question dns.Question, answer *dns.Msg) string {
	name, err := policy.CanonicalHost(question.Name)
	if err != nil || strings.HasSuffix(name, ".arpa") {
		answer.Rcode = dns.RcodeNameError
		return ""
	}
	address := net.IP(Address(name).AsSlice())
	if name == "localhost" || strings.HasSuffix(name, ".localhost") {
		address, name = net.IPv4(127, 0, 0, 1), ""
	}
	if question.Qtype == dns.TypeA {
		answer.Answer = []dns.RR{&dns.A{
			Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttlSeconds}, A: address,
		}}
	}
	return name
}
