package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"time"
)

// ArtifactRequest names the file to take out of a sandbox.
type ArtifactRequest struct {
	Path    string `json:"path" minLength:"1"`
	User    string `json:"user,omitempty" maxLength:"256"`
	Archive bool   `json:"archive,omitempty" doc:"Take a directory, as tar"`
}

// Artifact is a file that was taken from a sandbox. It lasts as long as the evidence's payloads.
type Artifact struct {
	ID        string    `json:"id"`
	Digest    string    `json:"digest" doc:"sha256:…, which names it as well as its ID does"`
	Size      int64     `json:"size"`
	Name      string    `json:"name"`
	SessionID string    `json:"session_id"`
	TaskID    string    `json:"task_id"`
	CreatedAt time.Time `json:"created_at"`
}

// ArtifactFilter selects artifacts. All that is set must match.
type ArtifactFilter struct {
	SessionID string `query:"session_id" maxLength:"64"`
	TaskID    string `query:"task_id" maxLength:"64"`
}

// CreateArtifact stores a file outside its sandbox.
func (c *Client) CreateArtifact(ctx context.Context, sessionID string, artifact ArtifactRequest) (*Artifact, error) {
	return create[Artifact](ctx, c, route("/sessions/%s/artifacts", sessionID), artifact)
}

// ListArtifacts yields artifacts, newest first.
func (c *Client) ListArtifacts(ctx context.Context, filter ArtifactFilter) iter.Seq2[Artifact, error] {
	return list[Artifact](ctx, c, route("/artifacts"), params("session_id", filter.SessionID, "task_id", filter.TaskID))
}

// GetArtifact returns an artifact by ID or digest.
func (c *Client) GetArtifact(ctx context.Context, idOrDigest string) (*Artifact, error) {
	return get[Artifact](ctx, c, route("/artifacts/%s", idOrDigest))
}

// ReadArtifact streams an artifact's bytes.
func (c *Client) ReadArtifact(ctx context.Context, idOrDigest string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/artifacts/%s/content", idOrDigest)})
}

// DeleteArtifact erases an artifact, unless it is under a hold.
func (c *Client) DeleteArtifact(ctx context.Context, id string) error {
	return c.remove(ctx, route("/artifacts/%s", id))
}
