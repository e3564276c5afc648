package sessions

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// readerGrace keeps a volume's earlier content for a sandbox that is still fetching it.
const readerGrace = wire.FetchTimeout

// attached is a volume in a session.
type attached struct {
	wire.Volume
	Name string `json:"name"`
	// Content is what it held at the session's last admission, which is all that was vetted.
	Content part `json:"content"`
}

func (o *Origin) mounts() (mounts []wire.Volume) {
	for _, a := range o.Volumes {
		mounts = append(mounts, a.Volume)
	}
	return mounts
}

func (o *Origin) attachments() (shown []sdk.Attachment) {
	for _, a := range o.Volumes {
		shown = append(shown, sdk.Attachment{Name: a.Name, Path: a.Path, ReadOnly: a.ReadOnly})
	}
	return shown
}

func (o *Origin) written(of func(attached) string) (all []string) {
	for _, a := range o.Volumes {
		if !a.ReadOnly {
			all = append(all, of(a))
		}
	}
	return all
}

func (o *Origin) writtenVolumes() []string {
	return o.written(func(a attached) string { return a.Name })
}
func (o *Origin) writtenVolumeIDs() []string {
	return o.written(func(a attached) string { return a.ID })
}

var mountPath = regexp.MustCompile(`^[A-Za-z0-9/._-]*$`)

func checkAttachments(wanted []sdk.Attachment) error {
	var paths, names []string
	for _, a := range wanted {
		if !mountPath.MatchString(a.Path) {
			return problem.Invalid("volumes", "the path %.100q may have only letters, digits and / . _ -", a.Path)
		} else if slices.Contains(names, a.Name) {
			return problem.Invalid("volumes", "%.100q is named twice", a.Name)
		}
		paths, names = append(paths, a.Path), append(names, a.Name)
	}
	return checkDirectories("volumes", paths)
}

// attach makes a new session the writer of its volumes. The tenant must be locked. Whether its
// policy allows them is for vetOrigin, which comes first so that a refusal tells nothing of them.
func (s *session) attach(tx *store.Tx, own *task, wanted []sdk.Attachment) error {
	// By name, so that their rows are always locked in one order.
	for _, a := range slices.SortedFunc(slices.Values(wanted), func(a, b sdk.Attachment) int { return cmp.Compare(a.Name, b.Name) }) {
		s.Volumes = append(s.Volumes, attached{Volume: wire.Volume{Path: a.Path, ReadOnly: a.ReadOnly}, Name: a.Name})
	}
	if s.Volumes == nil {
		return nil
	} else if _, err := s.vetOrigin(tx, own); err != nil && !canWait(err) {
		return err
	}
	for i, a := range s.Volumes {
		found, err := s.vetVolume(tx, a.Name)
		if err == nil && !a.ReadOnly {
			if found.WriterID != "" {
				return problem.New(sdk.CodeConflict, "the session %s is writing the volume %s; end it, or attach the volume with read_only", found.WriterID, a.Name)
			}
			found.WriterID, found.SavedLast, found.Customer, found.RedTeam = s.ID, false, s.Customer, s.Need.Tier == policy.TierRedTeam
			err = store.Write(tx, found, "writer_id", "saved_last", "customer", "red_team")
		}
		if err != nil {
			return err
		}
		s.Volumes[i].ID, s.Volumes[i].SizeMiB = found.ID, found.SizeMiB
	}
	return nil
}

func (s *session) vetVolume(tx *store.Tx, name string) (found *volume, err error) {
	if policy.StoredName.MatchString(name) {
		found, err = store.Maybe[volume](tx, store.Where("name = ?", name), store.ForUpdate)
	}
	switch {
	case found == nil:
		return nil, cmp.Or(err, error(problem.Invalid("volumes", "there is no volume %.100q", name)))
	case found.Customer != "" && found.Customer != s.Customer:
		return nil, problem.New(sdk.CodeForbidden, "the volume %s is another customer's", name)
	case found.RedTeam && s.Need.Tier != policy.TierRedTeam:
		return nil, problem.New(sdk.CodeForbidden, "a red-team session has written the volume %s, so no other tier can attach it", name)
	default:
		return found, nil
	}
}

// pinVolumes is part of every admission, since others may have written them while the session was queued or paused.
func (s *Service) pinVolumes(tx *store.Tx, own *task, row *session) error {
	var marks []string
	for i, a := range row.Volumes {
		found, err := row.vetVolume(tx, a.Name)
		if err != nil {
			return err
		}
		row.Volumes[i].Content, marks = found.Content, append(marks, found.Marks...)
	}
	return s.inherit(tx, own, row, marks)
}

// SaveVolumes stores what a running session has written to its volumes so far.
func (s *Service) SaveVolumes(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Session, error) {
	row, err := s.find(ctx, caller, sdk.ActionFilesWrite, id)
	if err == nil {
		row, err = s.awaitSettled(ctx, row)
	}
	if err != nil || row.State == sdk.StatePaused {
		return store.Show(row, err)
	} else if err := row.requireRunning(); err != nil {
		return nil, err
	} else if row.writtenVolumeIDs() == nil {
		return nil, problem.New(sdk.CodeConflict, "the session writes to no volume")
	}
	began := store.Now()
	c, err := s.capture(ctx, row, wire.Capture{Parts: row.writtenVolumeIDs()})
	defer s.discard(ctx, row.TenantID, c.parts)
	if err != nil {
		return nil, err
	}
	defer s.Evidence.Sweep(context.WithoutCancel(ctx), row.scope()) //nolint:errcheck // or else retention removes what they held before
	return store.Show(s.change(ctx, row, func(tx *store.Tx, current *session) error {
		// A save that has overtaken this one may hold later writes, or may not.
		overtaken, err := store.Count[volume](tx, store.Where("writer_id = ? AND saved_at > ?", row.ID, began))
		if err := cmp.Or(err, current.requireRunning()); err != nil {
			return err
		} else if overtaken > 0 || current.Epoch != row.Epoch {
			return problem.New(sdk.CodeSandboxBusy, "the volumes were saved by another call meanwhile; save again")
		}
		return s.keepVolumes(tx, current, c.parts)
	}))
}

// TakeVolumes stores the last writes of a session that has ended. It still holds its volumes until its sandbox has gone.
func (s *Service) TakeVolumes(ctx context.Context, workerID string, saved wire.SavedVolumes) error {
	refusal := wire.Errorf(wire.CodeForbidden, "the session is not this worker's, or was killed")
	row, err := s.assigned(ctx, workerID, saved.Ref)
	if row == nil {
		return cmp.Or(err, error(refusal))
	}
	parts, err := s.openReceipts(ctx, row, saved.Parts, row.writtenVolumeIDs())
	if err != nil {
		return err
	}
	defer s.discard(ctx, row.TenantID, parts)
	_, err = s.change(ctx, row, func(tx *store.Tx, current *session) error {
		if current.ref() != saved.Ref || current.QuarantinedAt != nil || current.PauseID != "" {
			return refusal
		}
		err := s.keepVolumes(tx, current, parts)
		_, errLast := store.Change[volume](tx, store.Set{"saved_last": true}, store.Where("writer_id = ?", row.ID))
		return cmp.Or(err, errLast)
	})
	return err
}

// keepVolumes makes the parts that are volumes their content, where the session is still their writer.
func (s *Service) keepVolumes(tx *store.Tx, row *session, parts []part) error {
	own, err := store.Get[task](tx, store.ByID(row.TaskID))
	for i := 0; i < len(parts) && err == nil; i++ {
		var found *volume
		if found, err = store.Maybe[volume](tx, store.ByID(parts[i].Name), store.Where("writer_id = ? AND NOT saved_last", row.ID), store.ForUpdate); found == nil {
			continue
		}
		readers, errReaders := store.Count[session](tx, isLive, store.Where("state = ? AND volumes LIKE ?", sdk.StateStarting, "%"+found.Content.BlobID+"%"))
		err = cmp.Or(errReaders, evidence.Drop(tx, time.Duration(min(readers, 1))*readerGrace, found.Content.BlobID), evidence.Keep(tx, parts[i].BlobID))
		found.Content, found.SavedAt, found.Marks = parts[i], new(store.Now()), union(found.Marks, own.Marks)
		err = cmp.Or(err, store.Write(tx, found, "content", "saved_at", "marks"), s.Evidence.Append(tx,
			row.draft("volume.save", sdk.OutcomeSucceeded, map[string]any{"id": found.ID, "name": found.Name, "digest": parts[i].Digest, "size": parts[i].Size})))
	}
	return err
}

// detach is for a session that has just ended. If it has a sandbox, its volumes wait for that to go.
func (s *Service) detach(tx *store.Tx, row *session) error {
	if row.WorkerID != "" {
		return nil
	}
	return s.releaseVolumes(tx, row)
}

// releaseVolumes lets others write, and says on the record if the session's last writes were not saved.
func (s *Service) releaseVolumes(tx *store.Tx, row *session) error {
	if row.writtenVolumeIDs() == nil {
		return nil
	}
	unsaved, errList := store.Aggregate[volume, []string](tx, "name", store.Where("writer_id = ? AND NOT saved_last", row.ID))
	if len(unsaved) > 0 && row.WorkerID != "" && row.StartedAt != nil {
		s.Evidence.Note(tx, row.draft("volume.save", sdk.OutcomeFailed, map[string]any{"names": unsaved, "error": "what was written since they were last saved is lost"}))
	}
	_, err := store.Change[volume](tx, store.Set{"writer_id": ""}, store.Where("writer_id = ?", row.ID))
	return cmp.Or(errList, err)
}
