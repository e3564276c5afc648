package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"time"
)

// What a sandbox was restored with.
const (
	RestoredMemory = "memory"
	RestoredDisk   = "disk"
)

// PauseRequest describes a pause.
type PauseRequest struct {
	KeepSeconds int64 `json:"keep_seconds,omitempty" minimum:"1" maximum:"2592000" doc:"It ends if it is not resumed by then, or when its task does. Default: 7 days"`
	Wake        bool  `json:"wake,omitempty" doc:"Resume when a command, a file or a port is asked for. Default: only with on_idle=pause"`
	DiskOnly    bool  `json:"disk_only,omitempty" doc:"Keep its files, and not its processes"`
}

// ResumeRequest describes a resume.
type ResumeRequest struct {
	TimeoutSeconds int64 `json:"timeout_seconds,omitempty" minimum:"1" maximum:"604800" doc:"Default: the time that it had left, or a minute if that was less"`
	RequireMemory  bool  `json:"require_memory,omitempty" doc:"Fail, in place of resuming with files alone, if no worker can restore its memory"`
}

// RollbackRequest puts a session back as it was.
type RollbackRequest struct {
	Snapshot string `json:"snapshot" minLength:"1" maxLength:"64" doc:"One of its own, by ID or name"`
	ResumeRequest
}

// ForkRequest describes copies of a session.
type ForkRequest struct {
	Count          int               `json:"count,omitempty" minimum:"1" maximum:"100" doc:"All start, or none. Default: 1"`
	TimeoutSeconds int64             `json:"timeout_seconds,omitempty" minimum:"1" maximum:"604800" doc:"Default: 900"`
	Labels         map[string]string `json:"labels,omitempty" maxProperties:"32" doc:"Default: the original's"`
}

// Forks is the first copy, and any others.
type Forks struct {
	Session
	Others []Session `json:"others,omitempty"`
}

// All returns every copy.
func (f *Forks) All() []Session { return append([]Session{f.Session}, f.Others...) }

// SnapshotRequest describes a snapshot to take.
type SnapshotRequest struct {
	Name        string `json:"name,omitempty" maxLength:"63" doc:"Unique in the tenant"`
	DiskOnly    bool   `json:"disk_only,omitempty" doc:"Its files, and not its processes"`
	KeepSeconds int64  `json:"keep_seconds,omitempty" minimum:"1" maximum:"315360000" doc:"Default: until it is deleted"`
}

// Snapshot is a session's state at one moment.
type Snapshot struct {
	ID          string     `json:"id"`
	Name        string     `json:"name,omitempty"`
	SessionID   string     `json:"session_id"`
	TaskID      string     `json:"task_id"`
	Customer    string     `json:"customer,omitempty"`
	DiskOnly    bool       `json:"disk_only"`
	Quarantined bool       `json:"quarantined,omitempty" doc:"Taken in quarantine. Only someone who can lift kills can start it."`
	SizeBytes   int64      `json:"size_bytes"`
	Checksums   []string   `json:"checksums" doc:"Of its disk, and then of its memory"`
	Template    string     `json:"template"`
	Image       string     `json:"image"`
	Policy      string     `json:"policy"`
	Tier        string     `json:"tier"`
	Marks       []string   `json:"marks,omitempty"`
	Runtime     string     `json:"runtime" doc:"A digest of gVisor, its flags and the guest agent. Memory is restored only under the same."`
	CPUFeatures []string   `json:"cpu_features,omitempty" doc:"A worker needs all of them to restore its memory"`
	CreatedAt   time.Time  `json:"created_at"`
	ExpiresAt   *time.Time `json:"expires_at,omitempty"`
}

// ChangedFile is how a path in a snapshot differs from its template.
type ChangedFile struct {
	Path       string    `json:"path"`
	Type       string    `json:"type" doc:"file, directory, symlink, other, or deleted"`
	Replaced   bool      `json:"replaced,omitempty" doc:"A directory that hides all that the template had in it"`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode"`
	UID        int       `json:"uid"`
	GID        int       `json:"gid"`
	ModifiedAt time.Time `json:"modified_at"`
	LinkTarget string    `json:"link_target,omitempty"`
}

func act[Reply any](ctx context.Context, c *Client, path string, body any) (*Reply, error) {
	return call[Reply](ctx, c, request{method: http.MethodPost, path: path, body: body})
}

// PauseSession returns once the session is stored and its sandbox is gone. One that is paused already is no error.
func (c *Client) PauseSession(ctx context.Context, id string, pause PauseRequest) (*Session, error) {
	return act[Session](ctx, c, route("/sessions/%s/pause", id), pause)
}

// ResumeSession returns the session running. One that is running already is no error.
func (c *Client) ResumeSession(ctx context.Context, id string, resume ResumeRequest) (*Session, error) {
	return act[Session](ctx, c, route("/sessions/%s/resume", id), resume)
}

// RollbackSession returns the session running from one of its snapshots.
func (c *Client) RollbackSession(ctx context.Context, id string, rollback RollbackRequest) (*Session, error) {
	return act[Session](ctx, c, route("/sessions/%s/rollback", id), rollback)
}

// ForkSession starts copies of a running or paused session.
func (c *Client) ForkSession(ctx context.Context, id string, fork ForkRequest) (*Forks, error) {
	return create[Forks](ctx, c, route("/sessions/%s/fork", id), fork)
}

// CreateSnapshot leaves the session as it is: running, paused or quarantined.
func (c *Client) CreateSnapshot(ctx context.Context, sessionID string, snapshot SnapshotRequest) (*Snapshot, error) {
	return create[Snapshot](ctx, c, route("/sessions/%s/snapshots", sessionID), snapshot)
}

// ListSnapshots yields snapshots, newest first: a session's, or with "" all.
func (c *Client) ListSnapshots(ctx context.Context, sessionID string) iter.Seq2[Snapshot, error] {
	return list[Snapshot](ctx, c, route("/snapshots"), params("session_id", sessionID))
}

// GetSnapshot returns a snapshot by ID or name.
func (c *Client) GetSnapshot(ctx context.Context, idOrName string) (*Snapshot, error) {
	return get[Snapshot](ctx, c, route("/snapshots/%s", idOrName))
}

// DeleteSnapshot erases a snapshot, unless a kill or a hold keeps it.
func (c *Client) DeleteSnapshot(ctx context.Context, idOrName string) error {
	return c.remove(ctx, route("/snapshots/%s", idOrName))
}

// ListChangedFiles yields what a snapshot has added to its template, changed or deleted, by path. Nothing runs for it.
func (c *Client) ListChangedFiles(ctx context.Context, idOrName string) iter.Seq2[ChangedFile, error] {
	return list[ChangedFile](ctx, c, route("/snapshots/%s/changes", idOrName), nil)
}

// ReadChangedFile streams one of those files.
func (c *Client) ReadChangedFile(ctx context.Context, idOrName, path string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/snapshots/%s/files", idOrName), query: params("path", path)})
}
