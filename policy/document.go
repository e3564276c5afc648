// Package policy reads policies and decides requests against them. It does no
// I/O, so the gateway, the server and the offline tools all get the same answer.
//
// It also lints, compares and learns policies, reads claims and makes their examples,
// and lends its strict YAML reader to `bulkhead apply`.
package policy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"golang.org/x/text/unicode/norm"
)

// The effects of rules and decisions. A rule is never a Gate.
const (
	Allow = "allow"
	Deny  = "deny"
	Gate  = "gate"
)

// ModeAudit forwards what the policy would deny. ModeEnforce is the default.
const (
	ModeEnforce = "enforce"
	ModeAudit   = "audit"
)

// Document is a policy in its normal form: presets expanded, lists sorted and
// defaults left out.
type Document struct {
	Version   int           `json:"version"`
	Tier      string        `json:"tier,omitempty"`
	Mode      string        `json:"mode,omitempty"` // empty unless ModeAudit
	Purposes  []string      `json:"purposes,omitempty"`
	Sandbox   Sandbox       `json:"sandbox,omitzero"`
	Secrets   []SecretUse   `json:"secrets,omitempty"`
	Images    Images        `json:"images,omitzero"`
	Volumes   []VolumeGrant `json:"volumes,omitzero"`
	Ports     []PortGrant   `json:"ports,omitzero"`
	Rules     []Rule        `json:"rules,omitempty"`
	Gates     []Rule        `json:"gates,omitempty"`
	Steps     []StepGate    `json:"steps,omitempty"`
	Kill      []Trigger     `json:"kill,omitempty"`
	Assurance Assurance     `json:"assurance,omitzero"`
	Budgets   Budgets       `json:"budgets,omitzero"`
}

// Sandbox is what a workload may do inside its sandbox.
type Sandbox struct {
	Root bool `json:"root,omitempty"`
	// Writable is empty for wherever the account may write.
	Writable []string `json:"writable,omitempty"`
}

// SecretUse puts a secret's placeholder in an environment variable.
type SecretUse struct {
	Name string `json:"name"`
	Env  string `json:"env"`
}

// Budgets bound a task's traffic. Zero is unbounded.
type Budgets struct {
	Requests       int64 `json:"requests,omitempty"`
	BytesOut       int64 `json:"bytes_out,omitempty"`
	BytesPerSecond int64 `json:"bytes_per_second,omitempty"`
	Connections    int64 `json:"connections,omitempty"`
	Tokens         int64 `json:"tokens,omitempty"`
}

// Rule is an allow rule, a deny rule or, with no Effect, a gate. An empty list
// matches anything, except that an allow rule defaults to HTTPS on its usual port.
type Rule struct {
	Name           string              `json:"name"`
	Effect         string              `json:"effect,omitempty"`
	Hosts          []string            `json:"hosts"`
	Ports          []uint16            `json:"ports,omitempty"`
	Protocol       string              `json:"protocol,omitempty"`
	Schemes        []string            `json:"schemes,omitempty"`
	Methods        []string            `json:"methods,omitempty"`
	Paths          []string            `json:"paths,omitempty"`
	EncodedSlashes bool                `json:"encoded_slashes,omitempty"`
	Query          map[string][]string `json:"query,omitempty"`
	Selectors
	When     string   `json:"when,omitempty"`
	Marks    []string `json:"marks,omitempty"`
	Approval Approval `json:"approval,omitzero"`

	line      int
	patterns  []pathPattern
	condition *condition
}

// MCP selects JSON-RPC messages: calls of these tools, and these methods.
type MCP struct {
	Methods []string `json:"methods,omitempty"`
	Tools   []string `json:"tools,omitempty"`
}

// Policy is a compiled Document. It is safe for concurrent use, and must not be changed.
type Policy struct {
	Document

	limit     bool
	allows    bool // whether it has an allow rule
	index     index
	lines     map[string]int // of the settings outside rules and gates
	canonical []byte
}

// Default allows no egress, and root.
var Default = compile(Document{Version: 1, Tier: TierDevelopment, Sandbox: Sandbox{Root: true}}, false)

func compile(document Document, limit bool) *Policy {
	p := &Policy{Document: document, limit: limit, canonical: encode(document)}
	for i := range p.Rules {
		p.allows = p.allows || p.Rules[i].Effect == Allow
		p.index.add(&p.Rules[i])
	}
	for i := range p.Gates {
		p.index.add(&p.Gates[i])
	}
	return p
}

// Canonical returns JSON that parses to the same policy, even after a preset has
// changed. That of a limit is for ParseLimit.
func (p *Policy) Canonical() []byte { return bytes.Clone(p.canonical) }

// Digest identifies Canonical.
func (p *Policy) Digest() string { return "sha256:" + hash(p.canonical) }

// Audits reports whether the policy is in audit mode.
func (p *Policy) Audits() bool { return p.Mode == ModeAudit }

// PermitsPurpose reports whether a task with that purpose may use the policy.
func (p *Policy) PermitsPurpose(purpose string) bool {
	return len(p.Purposes) == 0 || slices.Contains(p.Purposes, norm.NFC.String(purpose))
}

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// encode is for this package's own types, which always encode.
func encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(out.Bytes())
}
