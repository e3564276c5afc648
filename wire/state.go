package wire

import "time"

// BlobPath is where a worker reads and writes bulk data, outside its tunnels.
const BlobPath = "/worker/v1/blobs"

// The parts that a sandbox's state is stored in. A volume's part is its ID.
const (
	// PartDisk is what the sandbox has changed of its image, and the session's environment.
	PartDisk = "disk"
	// PartMemory is all the rest, and is useless without PartDisk.
	PartMemory = "memory"
	// PartLayer is PartDisk's changes as a layer of an image.
	PartLayer = "layer"
)

// CaptureTimeout is how long a capture may take, and FetchTimeout an image's or a snapshot's way to a worker.
const (
	CaptureTimeout = 15 * time.Minute
	FetchTimeout   = 15 * time.Minute
)

// A transfer states its length in a header. If stored data fails its checksum, the rest is left out, and a trailer says so.
const (
	SizeHeader     = "Bulkhead-Size"
	CorruptTrailer = "Bulkhead-Corrupt"
)

// Capture asks a worker to store parts of a sandbox's state.
type Capture struct {
	// Assignment takes effect at the checkpoint. With WantHold, nothing runs after it.
	Assignment Assignment `json:"assignment"`
	Parts      []string   `json:"parts"`
	OnlyIfIdle bool       `json:"only_if_idle,omitempty"`
	// KeepAs names a snapshot, of which the worker keeps a copy for the forks that are about to start.
	KeepAs string `json:"keep_as,omitempty"`
}

// Captured answers a Capture.
type Captured struct {
	Parts []Stored `json:"parts"`
	// Names are those whose synthetic addresses the sandbox may remember.
	Names []string `json:"names,omitempty"`
	// Processes are the commands that its memory holds.
	Processes []string `json:"processes,omitempty"`
	// CalledOut is set if its gateway has seen anything at all.
	CalledOut bool `json:"called_out,omitempty"`
}

// Stored is the server's receipt for a part. Only the server can read it.
type Stored struct {
	Receipt []byte `json:"receipt"`
}

// SavedVolumes are the last writes of a session that has ended.
type SavedVolumes struct {
	Ref
	Parts []Stored `json:"parts"`
}

// Restore says what a sandbox starts from, beside its image.
type Restore struct {
	SnapshotID string   `json:"snapshot_id"`
	Memory     bool     `json:"memory,omitempty"`
	Names      []string `json:"names,omitempty"`
}

// Volume is one that a sandbox has attached.
type Volume struct {
	ID       string `json:"id"`
	Path     string `json:"path"`
	SizeMiB  int64  `json:"size_mib"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Startup is what a template does before its sessions count as running.
type Startup struct {
	// Start is the command whose record the server has made.
	Start        *StartProcess `json:"start,omitempty"`
	Ready        string        `json:"ready,omitempty"`
	ReadyTimeout time.Duration `json:"ready_timeout,omitempty"`
}
