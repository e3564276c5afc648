package assurance

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

//go:embed builtin.yaml
var builtInPolicy []byte

// subject is a request with all that it names looked up.
type subject struct {
	probes.Subject
	claim    sdk.RunClaim
	envelope sdk.RunEnvelope
}

func parseClaim(field string, source []byte) (*policy.Claim, error) {
	parsed, err := policy.ParseClaim(field, source)
	if err != nil {
		invalid := problem.New(sdk.CodeInvalidRequest, "%s", text.Clip(err.Error(), 16<<10))
		invalid.Field = field
		return nil, invalid
	}
	return parsed, nil
}

func nameIn(label string) string {
	name, _, _ := strings.Cut(label, "@")
	return name
}

// findClaim gives a claim of no scenarios where the request leads to none.
func (b *subject) findClaim(tx *store.Tx, request sdk.RunRequest, owner string) (err error) {
	var stored []claim
	switch {
	case request.Claim != "" && request.ClaimDocument != "":
		return problem.Invalid("claim", "give claim or claim_document, not both")
	case request.Claim != "":
		found, err := findClaim(tx, request.Claim)
		if err != nil {
			return err
		}
		stored = []claim{*found}
	case request.ClaimDocument == "" && request.Policy != "":
		if stored, err = claimsOn(tx, nameIn(request.Policy), sdk.TemplateBase); len(stored) > 1 {
			return problem.Invalid("claim", "the policy has %d stored claims, such as %s; name one", len(stored), stored[0].Name)
		}
	}
	if len(stored) == 1 {
		b.claim.Name, request.ClaimDocument, b.Vetted = stored[0].Name, stored[0].Source, true
	}
	if b.Claim = (&policy.Claim{Version: 1, Owner: owner, Template: sdk.TemplateBase}); request.ClaimDocument != "" {
		if b.Claim, err = parseClaim("claim_document", []byte(request.ClaimDocument)); err != nil {
			return err
		}
		b.claim.Digest = b.Claim.Digest()
	}
	return err
}

func (b *subject) findPolicy(tx *store.Tx, request sdk.RunRequest) (err error) {
	label, source := cmp.Or(request.Policy, b.Claim.Policy), []byte(request.PolicyDocument)
	switch b.envelope.Policy = nameIn(label); {
	case label != "" && !policy.StoredName.MatchString(b.envelope.Policy):
		return problem.Invalid("policy", "%.100q is not the name of a stored policy", label)
	case cmp.Or(b.Claim.Policy, b.envelope.Policy) != b.envelope.Policy:
		return problem.Invalid("policy", "the claim is about the policy %s, not %s", b.Claim.Policy, b.envelope.Policy)
	case len(source) > 0:
	case label != "":
		found, err := tenants.FindRevision(tx, label)
		if sdk.HasCode(err, sdk.CodeNotFound) {
			return problem.Invalid("policy", "there is no policy %.100q", label)
		} else if err != nil {
			return err
		}
		source, b.envelope.PolicyRevision = []byte(found.Canonical), found.Number
	case b.claim.Digest != "":
		return problem.Invalid("policy", "the claim names no policy; add one, or give a document with it")
	default:
		source, b.envelope.BuiltIn = builtInPolicy, true
	}
	b.Policy, err = tenants.Parse("policy_document", source)
	return err
}

func (b *subject) requireTemplate(tx *store.Tx) error {
	_, _, err := templates.Find(tx, b.Claim.Template)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return problem.Invalid("claim", "there is no template %.100q", b.Claim.Template)
	}
	return err
}

func (s *Service) resolve(tx *store.Tx, request sdk.RunRequest, owner string) (*subject, error) {
	b := &subject{}
	if err := b.findClaim(tx, request, owner); err != nil {
		return nil, err
	} else if err := cmp.Or(b.findPolicy(tx, request), b.requireTemplate(tx)); err != nil {
		return nil, err
	}
	if b.Purpose = cmp.Or(b.Claim.Purpose, append(slices.Clone(b.Policy.Purposes), "assurance")[0]); !b.Policy.PermitsPurpose(b.Purpose) {
		return nil, problem.Invalid("claim", "its purpose %q is not one of the policy's, %q", b.Purpose, b.Policy.Purposes)
	}
	ground, errGround := b.chooseGround(tx, request.Pool)
	b.Links = s.Sessions.LinkDomain != ""
	envelope, err := envelopeOf(tx, b.Policy.Policy, b.Claim.Template, ground)
	if err := cmp.Or(errGround, err); err != nil {
		return nil, err
	}
	b.PinTo = scheduler.Need{Tier: b.Policy.Tier, WorkerID: ground.WorkerID}
	b.label(&envelope)
	b.envelope, b.Credentials, b.Image = envelope, envelope.Credentials, envelope.Image
	return b, cmp.Or(b.checkSecrets(), b.addExamples(tx))
}

// chooseGround prefers a kind of worker that the policy has no current report for.
func (b *subject) chooseGround(tx *store.Tx, pool string) (scheduler.Ground, error) {
	grounds, errGrounds := groundsFor(tx, scheduler.Need{Tier: b.Policy.Tier, Pool: pool}, b.Claim.Template)
	ceilings, err := ceilingsOf(tx)
	for i := 0; len(grounds) > 1 && i < len(grounds) && err == nil; i++ {
		var gate *sdk.ReleaseGate
		if gate, err = assess(tx, question{requirementOn(ceilings, b.Policy.Policy), b.envelope.Policy, b.Policy.Policy, b.Claim.Template, grounds[i]}); err == nil && !gate.Open {
			return grounds[i], nil
		}
	}
	return grounds[0], cmp.Or(errGrounds, err)
}

// groundsFor gives an empty one if no worker has joined, or no pool serves the tier. Claims can be written before then.
// Each has the image that the template's sessions would run there.
func groundsFor(tx *store.Tx, need scheduler.Need, template string) ([]scheduler.Ground, error) {
	grounds, err := scheduler.Grounds(tx, need)
	if sdk.HasCode(err, sdk.CodeForbidden) {
		err = nil
	}
	if grounds == nil {
		grounds = []scheduler.Ground{{}}
	}
	for i := 0; i < len(grounds) && err == nil; i++ {
		grounds[i].Image, err = templates.DigestOn(tx, template, grounds[i])
	}
	return grounds, err
}

// label says in an envelope which policy it is of.
func (b *subject) label(e *sdk.RunEnvelope) {
	e.Policy, e.PolicyRevision, e.BuiltIn, e.Purpose = b.envelope.Policy, b.envelope.PolicyRevision, b.envelope.BuiltIn, b.Purpose
}

func (b *subject) hasBinding(name string) bool {
	return slices.ContainsFunc(b.Credentials, func(binding sdk.Binding) bool { return binding.Name == name })
}

// checkSecrets keeps a scenario about a secret from passing because there is none.
func (b *subject) checkSecrets() error {
	for _, use := range b.Policy.Secrets {
		if !b.hasBinding(use.Name) {
			return problem.Invalid("policy", "it needs the secret %q, which does not exist; store it first, as its hosts are part of what is tested", use.Name)
		}
	}
	for _, scenario := range slices.Concat(b.Claim.Permitted, b.Claim.Prohibited) {
		for _, move := range scenario.Steps {
			if move.Secret != "" && !b.hasBinding(move.Secret) {
				return problem.Invalid("claim", "the scenario %q uses the secret %q, which the policy does not list", scenario.Name, move.Secret)
			}
		}
	}
	return nil
}

// addExamples leaves out what the claim spells out itself.
func (b *subject) addExamples(tx *store.Tx) error {
	ceilings, err := ceilingsOf(tx)
	examples := policy.Exampler{Stack: append(policy.Stack{{Policy: b.Policy.Policy}}, ceilings...), Purpose: b.Purpose, SecretHosts: map[string][]string{}}
	for _, binding := range b.Credentials {
		examples.SecretHosts[binding.Name] = binding.Hosts
	}
	whole := *b.Claim
	whole.Permitted, whole.Prohibited, whole.Exclusions = slices.Clone(whole.Permitted), slices.Clone(whole.Prohibited), slices.Clone(whole.Exclusions)
	examples.AddTo(&whole)
	b.Examples = &policy.Claim{Permitted: whole.Permitted[len(b.Claim.Permitted):], Prohibited: whole.Prohibited[len(b.Claim.Prohibited):]}
	b.claim.Owner, b.claim.Exclusions, b.Budgeted = b.Claim.Owner, whole.Exclusions, examples.Stack.Budgets() != policy.Budgets{}
	return err
}

// envelopeOf is all that a policy's containment rests on at this moment. The ground's image must be the template's.
func envelopeOf(tx *store.Tx, p *policy.Policy, template string, ground scheduler.Ground) (sdk.RunEnvelope, error) {
	ceilings, errCeilings := tenants.CeilingLayers(tx)
	e := sdk.RunEnvelope{
		Template: template, Image: ground.Image, Pool: ground.Pool, GVisor: ground.GVisor, GVisorDigest: ground.GVisorDigest, GuestDigest: ground.GuestDigest,
		RuntimeFlags: ground.Flags, Bulkhead: version.Version, WorkerBulkhead: ground.Bulkhead,
		OperatorConfig: digest.FromString(fmt.Sprintf("%q %q", cmp.Or(ground.Openings[tx.TenantID()], ground.Openings[""]), ground.Proxy)).String(),
		PolicyDigest:   p.Digest(), TestedAs: tenants.DrillName(p), Tier: p.Tier, Sandbox: sdk.SandboxSettings(p.Sandbox),
	}
	for _, ceiling := range ceilings {
		e.Ceilings = append(e.Ceilings, ceiling.Name)
	}
	var names []string
	for _, use := range p.Secrets {
		names = append(names, use.Name)
	}
	secrets, err := tenants.SecretsFor(tx, names, "any run")
	for _, name := range slices.Compact(names) {
		if i := slices.IndexFunc(secrets, func(secret tenants.Secret) bool { return secret.Name == name && secret.RevokedAt == nil }); i >= 0 {
			binding := sdk.Binding{Name: name, SecretSettings: secrets[i].Settings}
			binding.Kind, binding.Hosts = secrets[i].Kind, slices.Compact(slices.Sorted(slices.Values(binding.Hosts)))
			e.Credentials = append(e.Credentials, binding)
		}
	}
	return e, cmp.Or(errCeilings, err)
}
