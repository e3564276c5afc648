package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Build is the detail of template.build: the request as a build starts, or the error that it failed with.
type Build struct {
	ID      string           `json:"id"`
	Request sdk.BuildRequest `json:"request"`
	Error   string           `json:"error"`
}

// stateSummaries cover templates, pauses, snapshots, volumes and ports.
var stateSummaries = map[string]func(sdk.Record) string{
	"session.pause": describePause, "session.resume": describeResume, "session.fork": describeFork,
	"snapshot.create": describeSnapshot, "snapshot.read": describeSnapshotRead, "snapshot.delete": describeNamed,
	"volume.create": describeVolume, "volume.save": describeSave, "volume.delete": describeVolume,
	"link.create": describeLink, "link.delete": describeLink,
	"port.open": describePort, "port.request": describePort, "port.close": describePort,
	"template.build": describeBuild, "template.put": describeTemplate, "template.delete": describeTemplate,
	"image.resolve": describeResolve, "upload.create": describeUpload,
}

// clauses leaves out those that are empty.
func clauses(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(clause string) bool { return clause == "" }), ", ")
}

func only(condition bool, clause string) string {
	if condition {
		return clause
	}
	return ""
}

func until(t time.Time) string { return "until " + t.UTC().Format("2006-01-02 15:04") + " UTC" }

func holding(diskOnly bool) string { return cmp.Or(only(diskOnly, "files only"), "memory and files") }

func marked(marks []string) string { return only(len(marks) > 0, "marked "+strings.Join(marks, " ")) }

func describePause(record sdk.Record) string {
	p := Detail[struct {
		DiskOnly  bool      `json:"disk_only"`
		SizeBytes int64     `json:"size_bytes"`
		KeepUntil time.Time `json:"keep_until"`
		Idle      bool      `json:"idle"`
		Error     string    `json:"error"`
	}](record)
	return cmp.Or(p.Error, clauses(only(p.Idle, "idle"), holding(p.DiskOnly), fmt.Sprintf("%d bytes", p.SizeBytes), "kept "+until(p.KeepUntil)))
}

func describeResume(record sdk.Record) string {
	if record.Outcome == sdk.OutcomeFailed {
		end := Detail[wire.End](record)
		return "it stays paused: " + cmp.Or(end.Detail, end.Reason)
	}
	r := Detail[struct {
		SnapshotID string `json:"snapshot_id"`
		Rollback   bool   `json:"rollback"`
		Restored   string `json:"restored"`
	}](record)
	return clauses(only(r.Rollback, "rolled back to "+r.SnapshotID), "with "+holding(r.Restored != sdk.RestoredMemory))
}

func describeFork(record sdk.Record) string {
	copies := Detail[struct {
		IDs []string `json:"session_ids"`
	}](record).IDs
	return "into " + only(len(copies) > 1, fmt.Sprintf("%d copies: ", len(copies))) + strings.Join(copies, " ")
}

func describeNamed(record sdk.Record) string {
	named := Detail[struct{ ID, Name string }](record)
	return cmp.Or(only(named.Name != "", named.Name+" ("+named.ID+")"), named.ID)
}

func describeSnapshot(record sdk.Record) string {
	n := Detail[sdk.Snapshot](record)
	return describeNamed(record) + ": " + clauses(holding(n.DiskOnly), fmt.Sprintf("%d bytes", n.SizeBytes), only(n.Quarantined, "taken in quarantine"), marked(n.Marks))
}

func describeSnapshotRead(record sdk.Record) string {
	read := Detail[struct{ ID, Path string }](record)
	return read.ID + ": " + cmp.Or(read.Path, "its list of changed files")
}

func describeVolume(record sdk.Record) string {
	v := Detail[sdk.Volume](record)
	return describeNamed(record) + ": " + clauses(fmt.Sprintf("%d MiB", v.SizeMiB), marked(v.Marks), only(v.Customer != "", "for "+v.Customer))
}

func describeSave(record sdk.Record) string {
	s := Detail[struct {
		Name, Digest, Error string
		Size                int64
		Names               []string
	}](record)
	if s.Error != "" {
		return strings.Join(s.Names, ", ") + ": " + s.Error
	}
	return fmt.Sprintf("%s: %d bytes, %.19s", s.Name, s.Size, s.Digest)
}

func describeLink(record sdk.Record) string {
	l := Detail[sdk.Link](record)
	return l.ID + ": " + clauses(fmt.Sprint("port ", l.Port), cmp.Or(only(l.Public, "PUBLIC"), "private"), only(record.Type == "link.create", until(l.ExpiresAt)))
}

// describePort puts the path last, as a visitor chooses it and a summary is clipped.
func describePort(record sdk.Record) string {
	p := Detail[struct {
		Port                    uint16
		Via, Method, Path, From string
		Public                  bool
		LinkID                  string `json:"link_id"`
		BytesIn                 int64  `json:"bytes_in"`
		BytesOut                int64  `json:"bytes_out"`
	}](record)
	return clauses(fmt.Sprintf("port %d by %s%s", p.Port, only(p.Public, "PUBLIC "), cmp.Or(p.LinkID, p.Via)), only(p.From != "", "from "+p.From),
		only(record.Type == "port.close", fmt.Sprintf("%d bytes in and %d out", p.BytesIn, p.BytesOut))) + only(p.Method != "", ": "+p.Method+" "+p.Path)
}

func describeBuild(record sdk.Record) string {
	b := Detail[Build](record)
	r := b.Request
	return b.ID + ": " + cmp.Or(b.Error, r.Template+" from "+cmp.Or(r.Image, r.SessionID, only(r.Archive != "", fmt.Sprintf("the archive %.19s", r.Archive)), "a Dockerfile"))
}

func describeTemplate(record sdk.Record) string {
	t := Detail[struct {
		Name, Origin string
		BuildID      string `json:"build_id"`
	}](record)
	return clauses(fmt.Sprintf("%s (%.19s)", t.Name, record.Image), only(t.BuildID != "", "built by "+t.BuildID), only(t.Origin != "", "from "+t.Origin))
}

func describeResolve(record sdk.Record) string {
	r := Detail[struct{ Repository, Version string }](record)
	separator := cmp.Or(only(strings.Contains(r.Version, ":"), "@"), ":")
	return clauses(r.Repository+separator+r.Version, only(record.Secret != "", "with the secret "+record.Secret))
}

func describeUpload(record sdk.Record) string {
	u := Detail[sdk.Upload](record)
	return fmt.Sprintf("%d bytes, %.19s", u.Size, u.Digest)
}
