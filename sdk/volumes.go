package sdk

import (
	"context"
	"iter"
	"time"
)

// VolumeRequest describes a volume to create.
type VolumeRequest struct {
	Name     string `json:"name" minLength:"1" maxLength:"63"`
	SizeMiB  int64  `json:"size_mib,omitempty" minimum:"1" maximum:"65536" doc:"Default: 1024"`
	Customer string `json:"customer,omitempty" maxLength:"128" doc:"Only this customer's sessions can attach it. Default: that of its first writer"`
}

// Volume is a directory that outlasts sessions.
type Volume struct {
	ID          string     `json:"id"`
	Name        string     `json:"name"`
	SizeMiB     int64      `json:"size_mib"`
	StoredBytes int64      `json:"stored_bytes"`
	Customer    string     `json:"customer,omitempty"`
	Marks       []string   `json:"marks,omitempty" doc:"Those of all its writers. A session's task inherits them."`
	RedTeam     bool       `json:"red_team,omitempty" doc:"A red-team session has written it, so no other tier can attach it"`
	WriterID    string     `json:"writer_id,omitempty" doc:"The session that has it attached for writing"`
	CreatedAt   time.Time  `json:"created_at"`
	SavedAt     *time.Time `json:"saved_at,omitempty"`
}

// Attachment puts a volume in a sandbox.
type Attachment struct {
	Name     string `json:"name" minLength:"1" maxLength:"63"`
	Path     string `json:"path" minLength:"2" maxLength:"256"`
	ReadOnly bool   `json:"read_only,omitempty" doc:"See it as it was last saved. Any number of sessions can."`
}

// CreateVolume returns an empty volume.
func (c *Client) CreateVolume(ctx context.Context, volume VolumeRequest) (*Volume, error) {
	return create[Volume](ctx, c, route("/volumes"), volume)
}

// ListVolumes yields volumes, newest first.
func (c *Client) ListVolumes(ctx context.Context) iter.Seq2[Volume, error] {
	return list[Volume](ctx, c, route("/volumes"), nil)
}

// GetVolume returns a volume by ID or name.
func (c *Client) GetVolume(ctx context.Context, idOrName string) (*Volume, error) {
	return get[Volume](ctx, c, route("/volumes/%s", idOrName))
}

// DeleteVolume erases a volume that no session has attached.
func (c *Client) DeleteVolume(ctx context.Context, idOrName string) error {
	return c.remove(ctx, route("/volumes/%s", idOrName))
}

// SaveVolumes stores what a session has written to its volumes so far. A pause and an orderly end do so too.
func (c *Client) SaveVolumes(ctx context.Context, sessionID string) (*Session, error) {
	return act[Session](ctx, c, route("/sessions/%s/save", sessionID), nil)
}
