package ui

import (
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// claimForm is what the form opens with. stored is the digest of the document that it would replace.
type claimForm struct{ name, source, stored string }

func (v *visit) storedClaim(name string) string {
	found, err := v.Assurance.GetClaim(v.ctx, v.caller, name)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return ""
	}
	return got(found, err)(v).Document
}

func (v *visit) claims() templ.Component {
	form := claimForm{name: v.field("change")}
	if form.name != "" {
		form.stored = got(v.Assurance.GetClaim(v.ctx, v.caller, form.name))(v).Document
		form.source = document(form.stored)
	} else if from := (sdk.ClaimDraftRequest{Policy: v.field("policy"), SessionIDs: v.words("session")}); from.Policy+v.field("session") != "" && v.valid(from) {
		form.name, form.source = from.Policy, got(v.Assurance.Draft(v.ctx, v.caller, from))(v).Document
	}
	return v.claimsPage(got(v.Assurance.ListClaims(v.ctx, v.caller, v.paging()))(v), v.storedPolicies(), form)
}

func (v *visit) saveClaim() templ.Component {
	if v.field("assure") != "" {
		return v.runStarted(got(v.Assurance.Start(v.ctx, v.caller, sdk.RunRequest{ClaimDocument: string(v.source())}, ""))(v))
	} else if v.unchanged(v.storedClaim(v.field("name"))) {
		got(v.Assurance.PutClaim(v.ctx, v.caller, v.field("name"), v.source()))(v)
	}
	return v.then("assurance", "claims")
}

func (v *visit) deleteClaim() templ.Component {
	v.ok(v.Assurance.DeleteClaim(v.ctx, v.caller, v.r.PathValue("name")))
	return v.then("assurance", "claims")
}

func (v *visit) exceptions() templ.Component {
	return v.exceptionsPage(got(v.Assurance.ListExceptions(v.ctx, v.caller, v.paging()))(v), v.storedPolicies())
}

func (v *visit) requestException() templ.Component {
	terms := sdk.ExceptionRequest{
		Policy: v.field("policy"), Probes: linesOf(v.field("probes")), Owner: v.field("owner"), Reason: v.field("reason"), RemovalCondition: v.field("removal_condition"),
		ExpiresAt: time.Now().Add(time.Duration(min(v.number("days"), 1000)) * 24 * time.Hour),
	}
	if v.valid(terms) {
		got(v.Assurance.RequestException(v.ctx, v.caller, terms, ""))(v)
	}
	return v.then("assurance", "exceptions")
}

func (v *visit) removeException() templ.Component {
	v.ok(v.Assurance.RemoveException(v.ctx, v.caller, v.id()))
	return v.then()
}
