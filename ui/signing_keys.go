package ui

import "github.com/a-h/templ"

func (v *visit) signingKeys() templ.Component {
	return v.signingKeysPage(got(v.Audit.ListKeys(v.ctx, v.caller, v.paging()))(v))
}

func (v *visit) rotateSigningKey() templ.Component {
	got(v.Audit.RotateKey(v.ctx, v.caller, ""))(v)
	return v.then()
}
