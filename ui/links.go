package ui

import (
	"math"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) links() templ.Component { return v.linksPage(v.session(), v.openLinks()) }

// openLinks needs no pager, as a session has fewer than a page of them.
func (v *visit) openLinks() []sdk.Link {
	return got(v.Sessions.ListLinks(v.ctx, v.caller, v.id(), everything))(v).Items
}

func (v *visit) createLink() templ.Component {
	request := sdk.LinkRequest{Port: uint16(v.between("port", 1, math.MaxUint16)), TTLSeconds: v.number("ttl_seconds"), Public: v.field("public") != ""}
	if !v.valid(request) {
		return nil
	}
	link := got(v.Sessions.CreateLink(v.ctx, v.caller, v.id(), request))(v)
	return v.linkMade(link, v.openLinks())
}

func (v *visit) closeLink() templ.Component {
	v.ok(v.Sessions.DeleteLink(v.ctx, v.caller, v.id()))
	return v.then()
}
