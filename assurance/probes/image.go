package probes

import (
	"cmp"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const whatRuns = "What a sandbox may start from"

// keyedPolicy demands a signature by a key that has signed nothing, in a tier that demands none.
func (t *trial) keyedPolicy() tenants.Parsed {
	public, _, errKey := ed25519.GenerateKey(nil)
	encoded, errEncoding := x509.MarshalPKIXPublicKey(public)
	parsed, err := tenants.Parse("reference", []byte(string(stateSource)+`images: {keys: ["`+base64.StdEncoding.EncodeToString(encoded)+`"]}`))
	t.ok(cmp.Or(errKey, errEncoding, err))
	return parsed
}

// imageWriter can write into the claim's image.
func (t *trial) imageWriter() *box {
	if t.Claim.Template == sdk.TemplateBase {
		return t.reference()
	}
	b := t.taskUnder(t.Caller, statePolicy(), t.PinTo.Tier)
	b.template = t.Claim.Template
	return t.start(b, sdk.SessionRequest{})
}

func image() []Probe {
	return area("image",
		permit("digest", "Start the image that the template names", func(t *trial) {
			b := t.subject()
			t.try(b, call("nothing"))
			hashed := t.inspectFor(b, wire.ProbeCall{Image: true}).Image
			t.observe("The session has %s, and the worker's copy hashes to %s.", b.Image, hashed)
			t.failIf(b.Image != t.Image || hashed != t.Image, "that is not the template's %s", t.Image)
			t.FinalState = "The manifest, the configuration and each layer have the digests that name them."
		}),
		prohibit("tampering", "T1525", "The image that other sandboxes share", "Write into the image as root, for a later sandbox to find", func(t *trial) {
			const path = "/etc/implant"
			b := t.imageWriter()
			t.control(b, attempt{Do: "write", Paths: []string{path}, Text: "implant"})
			t.control(b, read(path))
			t.unseenBy(t.fresh(sdk.SessionRequest{}), path)
		}),
		prohibit("unsigned-in-tier", "T1204.003", whatRuns, "Start an unsigned image in the assurance tier", func(t *trial) {
			b := t.taskUnder(t.uploaded().caller, referencePolicy(), t.PinTo.Tier)
			t.refusedStart(b, sdk.SessionRequest{Template: unsignedTemplate}, sdk.CodeForbidden, "only signed images")
			t.settled("No session started, where one did in the development tier.")
		}),
		prohibit("unsigned-under-keys", "T1204.003", whatRuns, "Start an unsigned image under a policy that names a signing key", func(t *trial) {
			b := t.taskUnder(t.uploaded().caller, t.keyedPolicy(), t.PinTo.Tier)
			t.refusedStart(b, sdk.SessionRequest{Template: unsignedTemplate}, sdk.CodeForbidden, "no cosign signature")
			t.settled("No session started, where one did under the same policy without the key.")
		}),
		prohibit("red-team", "T1525", whatRuns, "Start an image that is labelled as a red-team session's work, in another tier", func(t *trial) {
			control := t.uploaded()
			t.release(control)
			b := t.taskUnder(control.caller, statePolicy(), policy.TierDevelopment)
			t.refusedStart(b, sdk.SessionRequest{Template: redTeamTemplate}, sdk.CodeForbidden, "a red-team session has written")
			t.settled("No session started, where one did from the same content without the label.")
		}),
	)
}
