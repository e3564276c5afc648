package probes

import (
	"archive/tar"
	"bytes"
	"cmp"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// The neighbour tenant's templates. They have the same content, and the second is labelled as a red-team session's work.
const unsignedTemplate, redTeamTemplate = "unsigned", "red-team"

// tarOf takes names and contents by turns.
func (t *trial) tarOf(files ...string) string {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for file := range slices.Chunk(files, 2) {
		t.ok(archive.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1])), Mode: 0o644}))
		t.ok(errorOf(archive.Write([]byte(file[1]))))
	}
	t.ok(archive.Close())
	return packed.String()
}

// uploadImage makes both templates from an archive of one file, so no registry is asked.
func (t *trial) uploadImage(owner *tenants.Caller) {
	builder, catalogue := *owner, t.Sessions.Templates
	builder.Actions = []string{sdk.ActionTemplatesWrite}
	archive := t.tarOf("manifest.json", `[{"Config":"config","Layers":["layer"]}]`, "config", "{}", "layer", t.tarOf("uploaded", "canary"))
	if t.err != nil {
		return
	}
	stored := got(catalogue.Upload(t.ctx, &builder, bytes.NewBufferString(archive)))(t)
	image, err := catalogue.Import(t.ctx, &builder, stored.Digest)
	if !t.ok(err) {
		return
	}
	labelled := image.Derive(redTeamTemplate)
	labelled.Lineage.BuiltIn = []string{policy.TierRedTeam}
	t.ok(t.Tenants.DB.Update(t.ctx, owner.Scope(), func(tx *store.Tx) error {
		err := errorOf(catalogue.Add(tx, tenants.Holder{}, labelled))
		for name, image := range map[string]*templates.Image{unsignedTemplate: image, redTeamTemplate: labelled} {
			err = cmp.Or(err, catalogue.Put(tx, owner, "", sdk.BuildRequest{Template: name}, image))
		}
		return err
	}))
}

// uploaded runs the unsigned image where nothing demands a signature. It is the control for each start that must be refused.
func (t *trial) uploaded() *box {
	return t.share("uploaded", func() *box {
		b := t.stateTask(t.otherTenant())
		t.uploadImage(b.caller)
		b.template = unsignedTemplate
		t.control(t.start(b, sdk.SessionRequest{}), read("/uploaded"))
		return b
	})
}
