package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) volumes() templ.Component {
	return v.volumesPage(got(v.Sessions.ListVolumes(v.ctx, v.caller, v.paging()))(v))
}

func (v *visit) createVolume() templ.Component {
	if request := (sdk.VolumeRequest{Name: v.field("name"), SizeMiB: v.number("size_mib"), Customer: v.field("customer")}); v.valid(request) {
		got(v.Sessions.CreateVolume(v.ctx, v.caller, request, ""))(v)
	}
	return v.then("volumes")
}

func (v *visit) deleteVolume() templ.Component {
	v.ok(v.Sessions.DeleteVolume(v.ctx, v.caller, v.id()))
	return v.then("volumes")
}

func (v *visit) saveVolumes() templ.Component {
	got(v.Sessions.SaveVolumes(v.ctx, v.caller, v.id()))(v)
	return v.then()
}

// mount is a volume in a session. stored is nil once the session has ended, as the name may be another volume's by then.
type mount struct {
	sdk.Attachment
	stored *sdk.Volume
}

func (v *visit) mountsOf(s *sdk.Session) (mounts []mount) {
	for _, a := range s.Volumes {
		m := mount{Attachment: a}
		if s.EndedAt == nil {
			m.stored = got(v.Sessions.GetVolume(v.ctx, v.caller, a.Name))(v)
		}
		mounts = append(mounts, m)
	}
	return mounts
}
