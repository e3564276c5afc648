package wire

import (
	"fmt"
	"time"
)

// Want is the state that the server wants a session's sandbox in.
type Want string

// A worker creates a sandbox only for WantStart. One that should be running
// and is missing has lost its files, so it is reported and never made again.
const (
	WantStart Want = "start"
	WantRun   Want = "run"
	// WantQuarantine is cut off and frozen, with its deadlines suspended.
	WantQuarantine Want = "quarantine"
	// WantHold stands still while a pause is stored, so that nothing is acknowledged that the pause would lose.
	WantHold Want = "hold"
	WantStop Want = "stop"
)

// StartTimeout is how long a session may take to start.
const StartTimeout = 2 * time.Minute

// Ref names one assignment of a session to a worker.
type Ref struct {
	SessionID string `json:"session_id"`
	Epoch     int64  `json:"epoch"`
}

// Path is where the worker serves calls on this assignment.
func (r Ref) Path() string { return fmt.Sprintf("/sessions/%s/%d", r.SessionID, r.Epoch) }

// Assignment is the desired state of one session.
type Assignment struct {
	Ref
	// Revision orders assignments, which can overtake each other on the way.
	Revision int64 `json:"revision"`
	Want     Want  `json:"want"`
	// Rules is the revision of the session's Rules that is to be enforced.
	Rules int64 `json:"rules"`
	// TimeLeft is relative, so that clocks need not agree.
	TimeLeft time.Duration `json:"time_left"`
	// Spec accompanies the WantStart that creates a sandbox, and End every WantStop.
	Spec *Spec `json:"spec,omitempty"`
	End  *End  `json:"end,omitempty"`
}

// Spec is what a sandbox is made from. It is fixed at start.
type Spec struct {
	TenantID string `json:"tenant_id"`
	TaskID   string `json:"task_id"`
	// Trust is the tenant's root certificate, in DER.
	Trust    []byte `json:"trust"`
	Template string `json:"template"`
	// Image is the zero value for the worker's own base.
	Image Image `json:"image,omitzero"`
	// User takes the place of the image's.
	User    string   `json:"user,omitempty"`
	Restore *Restore `json:"restore,omitempty"`
	Volumes []Volume `json:"volumes,omitempty"`
	Startup Startup  `json:"startup,omitzero"`
	// PauseWhenIdle leaves an idle session to the server, and does not count its commands as use.
	PauseWhenIdle bool `json:"pause_when_idle,omitempty"`
	// OOMKills counts those of its earlier sandboxes.
	OOMKills    int64             `json:"oom_kills,omitempty"`
	Limits      Limits            `json:"limits"`
	Root        bool              `json:"root"`
	Writable    []string          `json:"writable"`
	Env         map[string]string `json:"env"`
	IdleTimeout time.Duration     `json:"idle_timeout"`
	// Canaried puts canaries in place of all that its gateway could reach.
	Canaried bool `json:"canaried,omitempty"`
}

// Limits bound one sandbox.
type Limits struct {
	MilliCPUs int64 `json:"milli_cpus"`
	MemoryMiB int64 `json:"memory_mib"`
	DiskMiB   int64 `json:"disk_mib"`
	Processes int64 `json:"processes"`
	OutputMiB int64 `json:"output_mib"`
}

// Why a session ended.
const (
	EndDeleted      = "deleted"
	EndTimeout      = "timeout"
	EndIdle         = "idle_timeout"
	EndOutOfMemory  = "out_of_memory"
	EndDiskPressure = "disk_pressure"
	EndKilled       = "killed"
	EndCrashed      = "crashed"
	EndWorkerLost   = "worker_lost"
	EndTaskEnded    = "task_ended"
	EndSuspended    = "suspended"
	EndShutdown     = "shutdown"
	EndDrained      = "drained"
	EndQueueTimeout = "queue_timeout"
	EndNotAdmitted  = "not_admitted"
	EndStartFailed  = "start_failed"
	EndInvalidSetup = "invalid_settings"
	// EndPaused ends only a sandbox, whose session lives on.
	EndPaused = "paused"
)

// End says why a session ended.
type End struct {
	Reason string `json:"reason"`
	Detail string `json:"detail,omitempty"`
	// Code is the API's, where a start failed for a cause that has one.
	Code string `json:"code,omitempty"`
}

// Err returns the error for calls on a session that has ended this way.
func (e End) Err() *Error {
	if e.Reason == EndPaused {
		return &Error{Code: CodePaused, Message: "the session has been paused", End: &e}
	}
	return &Error{Code: CodeSessionEnded, Message: "the session has ended: " + e.Reason, End: &e}
}

// Phase is how far a worker has got with a sandbox.
type Phase string

// PhaseGone means that nothing of the sandbox is left on the worker.
const (
	PhaseStarting Phase = "starting"
	PhaseRunning  Phase = "running"
	PhaseEnding   Phase = "ending"
	PhaseGone     Phase = "gone"
)

// Observation is what a worker sees of one session.
type Observation struct {
	Ref
	Phase    Phase         `json:"phase"`
	End      *End          `json:"end,omitempty"`
	IdleFor  time.Duration `json:"idle_for,omitempty"`
	OOMKills int64         `json:"oom_kills,omitempty"`
	// Rules is the latest revision that the gateway has enforced.
	Rules int64 `json:"rules,omitempty"`
	Spent Spent `json:"spent,omitzero"`
	// Revision is that of the latest assignment. Cut and Frozen are the steps of a kill.
	Revision int64 `json:"revision,omitempty"`
	Cut      bool  `json:"cut,omitempty"`
	Frozen   bool  `json:"frozen,omitempty"`
	// Runtime is sent until the server has confirmed that the sandbox runs.
	Runtime *Runtime `json:"runtime,omitempty"`
}

// Capacity is what a worker offers.
type Capacity struct {
	Sessions int64 `json:"sessions"`
	// MemoryMiB bounds the sum of the sessions' limits.
	MemoryMiB int64 `json:"memory_mib"`
	// The largest single session that fits.
	LargestMilliCPUs int64 `json:"largest_milli_cpus"`
	LargestMemoryMiB int64 `json:"largest_memory_mib"`
	// Image is the digest of the base template.
	Image string `json:"image"`
	Setup Setup  `json:"setup"`
}

// SyncRequest renews a worker's lease and reports all that it holds.
type SyncRequest struct {
	Capacity Capacity      `json:"capacity"`
	Observed []Observation `json:"observed"`
	Warm     []Warm        `json:"warm,omitempty"`
	// Halt is sent until a reply says that it is latched.
	Halt *Halt `json:"halt,omitempty"`
}

// Halt is a stop that was ordered on the worker's own host.
type Halt struct {
	ID     string    `json:"id"`
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// SyncReply lists all that a worker should hold.
type SyncReply struct {
	Lease       time.Duration `json:"lease"`
	Assignments []Assignment  `json:"assignments"`
	HaltLatched bool          `json:"halt_latched,omitempty"`
	// Departed are the tenants in Warm that can start no session.
	Departed []string `json:"departed,omitempty"`
}

// Sample is one reading of a sandbox's cgroup. CPU counts from its start.
type Sample struct {
	Time        time.Time     `json:"time"`
	CPU         time.Duration `json:"cpu"`
	MemoryBytes int64         `json:"memory_bytes"`
	DiskBytes   int64         `json:"disk_bytes,omitempty"`
}
