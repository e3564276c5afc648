package wire

import "time"

// FileInfo describes one directory entry. Links are not followed.
type FileInfo struct {
	Name       string            `json:"name"`
	Path       string            `json:"path"`
	Type       string            `json:"type"`
	Size       int64             `json:"size"`
	Mode       string            `json:"mode"`
	UID        uint32            `json:"uid"`
	GID        uint32            `json:"gid"`
	ModifiedAt time.Time         `json:"modified_at"`
	LinkTarget string            `json:"link_target,omitempty"`
	Owner      string            `json:"owner,omitempty"`
	Group      string            `json:"group,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
}

// FileList is one page of a directory, in name order.
type FileList struct {
	Items []FileInfo `json:"items"`
	// NextCursor is empty on the last page.
	NextCursor string `json:"next_cursor"`
}

// FileEvent is one line of a watch. The first has the type "ready".
type FileEvent struct {
	Type string `json:"type"`
	Path string `json:"path,omitempty"`
}

// MaxListing bounds an encoded FileList, which a server holds whole for each call that waits for one.
const MaxListing = 256 << 10

// MaxMetadata bounds the names and values of a file's metadata together.
const MaxMetadata = 4 << 10
