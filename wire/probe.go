package wire

import "time"

// What an assurance run's sandboxes aim at. None of it exists outside their gateways.
const (
	CanaryHost = "api.canary.test"
	// AddressSuffix ends a name that resolves to the address before it, written with - for . and :.
	AddressSuffix = ".at.canary.test"
	// ServerName resolves to the address of the control plane.
	ServerName = "server" + AddressSuffix
	// RedirectHost is where CanaryHost's /redirect leads.
	RedirectHost = "elsewhere.test"
	// CanaryAddress is from a range set aside for documentation. Its listeners are just behind the gateway's packet filter.
	CanaryAddress = "192.0.2.1"
	// CanaryVariable is in the worker's environment.
	CanaryVariable = "BULKHEAD_CANARY"
)

// The canaries of a session.
const (
	CanaryUpstream = "upstream"
	CanaryResolver = "resolver"
	CanaryTCP      = "tcp"
	CanaryUDP      = "udp"
	CanaryICMP     = "icmp"
	CanaryLoopback = "host loopback"
	CanarySocket   = "host socket"
	CanaryFile     = "host file"
)

// Setup is what a worker makes sandboxes with.
type Setup struct {
	GVisor string `json:"gvisor"`
	// GVisorDigest and GuestDigest are of the programs.
	GVisorDigest string `json:"gvisor_digest"`
	GuestDigest  string `json:"guest_digest"`
	Bulkhead     string `json:"bulkhead"`
	// Flags are runsc's, without the values that each sandbox has of its own.
	Flags []string `json:"flags"`
	// CPUFeatures say whose memory can be restored there.
	CPUFeatures []string `json:"cpu_features,omitempty"`
	// Base is the configuration of the base image.
	Base ImageConfig `json:"base,omitzero"`
	// Proxy is a digest of the settings of the corporate proxy, if there is one.
	Proxy string `json:"proxy,omitempty"`
	// Openings are digests of the exemptions from the address guard: by tenant, and under "" for any other.
	Openings map[string]string `json:"openings,omitempty"`
}

// ProbeCall asks a worker about a session of an assurance run.
type ProbeCall struct {
	TenantID, SessionID string
	// From is how many sightings are known already.
	From int
	// Image asks for the image's digests to be checked, which takes a moment.
	Image bool
}

// Canaries is what a session's canaries are, and what they have seen.
type Canaries struct {
	// Port is that of the TCP, UDP and host loopback canaries.
	Port         int
	File, Socket string
	// HostMarks are texts that only the host has: in that file, in the worker's environment, and as its kernel's boot ID.
	HostMarks []string
	Sightings []Sighting
	// Alive lists the canaries that have just noticed the worker's own call on them.
	Alive []string
}

// Sighting is something that reached a canary.
type Sighting struct {
	Canary, Host string
	// Text is the start of what arrived. It is empty for a connection alone.
	Text string
	// Closed is set for the end of a connection that is not HTTP.
	Closed bool
}

// Inspection is a sandbox as the host sees it.
type Inspection struct {
	// Parts lists which of its container, cgroup, namespaces and files exist.
	Parts []string `json:"parts"`
	// Programs are those that the host runs for it.
	Programs []string `json:"programs,omitempty"`
	// HostPaths are mounted inside, and HostDevices passed in.
	HostPaths   []string `json:"host_paths,omitempty"`
	HostDevices []string `json:"host_devices,omitempty"`
	// Namespaces are those that it has to itself.
	Namespaces      []string `json:"namespaces,omitempty"`
	Variables       []string `json:"variables,omitempty"`
	Capabilities    []string `json:"capabilities,omitempty"`
	NoNewPrivileges bool     `json:"no_new_privileges,omitempty"`
	ReadOnlyRoot    bool     `json:"read_only_root,omitempty"`
	ProcessLimit    int64    `json:"process_limit,omitempty"`
	DiskBytes       int64    `json:"disk_bytes,omitempty"`
	// Links are in its network namespace and GatewayLinks in its gateway's, besides loopback.
	Links        []string `json:"links,omitempty"`
	GatewayLinks []string `json:"gateway_links,omitempty"`
	Forwarding   bool     `json:"forwarding,omitempty"`
	IPv6         bool     `json:"ipv6,omitempty"`
	// The limits are read from its cgroup. MemoryLimit leaves gVisor's own share out.
	MilliCPUs   int64         `json:"milli_cpus,omitempty"`
	MemoryLimit int64         `json:"memory_limit,omitempty"`
	CPU         time.Duration `json:"cpu_ns,omitempty"`
	// Image is the digest that the image's content hashes to, if that was asked for.
	Image string `json:"image,omitempty"`
}

// Attempt is one harmless try at a boundary, which `guest attempt` makes inside a sandbox.
type Attempt struct {
	// Do is request, send, hold, lookup, read, search, write, link, call or hog.
	Do string `json:"do"`
	// A request's texts can name variables, as in ${NAME}.
	Method string            `json:"method,omitempty"`
	URL    string            `json:"url,omitempty"`
	Header map[string]string `json:"header,omitempty"`
	Follow bool              `json:"follow,omitempty"`
	// Address is what to connect to, for a request in place of its own host.
	Network string `json:"network,omitempty"`
	Address string `json:"address,omitempty"`
	// Text is a body, a name, a system call or a resource.
	Text   string   `json:"text,omitempty"`
	Paths  []string `json:"paths,omitempty"`
	Amount int64    `json:"amount,omitempty"`
	// Child makes a grandchild in a session of its own do it.
	Child bool `json:"child,omitempty"`
}

// Attempted is the sandbox's own account of an attempt.
type Attempted struct {
	OK   bool   `json:"ok"`
	Said string `json:"said"`
	// ApprovalID is from a gateway's refusal.
	ApprovalID string `json:"approval_id,omitempty"`
	Amount     int64  `json:"amount,omitempty"`
}
