package sessions

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxNarrowings = 8

// asked is the policy that a create asks for, checked as far as it can be outside a transaction.
type asked struct {
	name           string
	inline, narrow *tenants.Parsed
	// rootUnasked is unset for a policy that nobody wrote, whose root is only a permission.
	rootUnasked bool
}

func parseAsked(request sdk.SessionRequest) (a asked, err error) {
	a.name, a.rootUnasked = request.Policy, len(request.Allow) == 0 || request.PolicyDocument != ""
	if request.PolicyDocument != "" || len(request.Allow) > 0 {
		var source []byte
		if request.PolicyDocument != "" {
			source = []byte(request.PolicyDocument)
		}
		if request.Policy != "" {
			return a, problem.Invalid("policy", "a stored policy cannot be added to; give policy, or else policy_document and allow")
		}
		a.inline = new(tenants.Parsed)
		*a.inline, err = tenants.Parse("policy_document", source, request.Allow...)
	}
	if err == nil && request.Narrow != "" {
		a.narrow = new(tenants.Parsed)
		*a.narrow, err = tenants.ParseLimit("narrow", []byte(request.Narrow))
	}
	return a, err
}

// pin ties a task to a policy's current revision. A task has one policy for life,
// which only its owner can choose, so that none of its tokens can reach further.
func (t *task) pin(tx *store.Tx, caller *tenants.Caller, name string) (current *tenants.Revision, err error) {
	if tenants.CheckLine("policy", name) == nil {
		current, err = tenants.CurrentRevision(tx, name)
	}
	switch {
	case err != nil:
		return nil, err
	case current == nil || current.IsLimit || strings.HasPrefix(name, tenants.DrillPrefix) != (t.RunID != ""):
		return nil, problem.Invalid("policy", "there is no policy %.100q", name)
	case name == tenants.DefaultPolicy || name == t.Policy:
	case t.Policy != "":
		return nil, problem.Invalid("policy", "the task's is %q, which cannot change; a session can use that, or default", t.Policy)
	case caller.TaskID != "":
		return nil, problem.New(sdk.CodeForbidden, "the task has no policy, and a task token cannot give it one")
	default:
		t.Policy, t.PolicyRevision = name, current.Number
	}
	return current, t.binding(caller.Binding).RequirePolicy(name, current.Tier)
}

// granted is what a session is to start with, beyond what its row holds.
type granted struct {
	env     map[string]string
	root    []byte
	image   wire.Image
	restore *wire.Restore
}

// grant settles a new session's policy, sandbox and secrets. The tenant and the task must be locked.
func (s *Service) grant(tx *store.Tx, caller *tenants.Caller, own *task, row *session, e *entry) error {
	a := e.asked
	name := cmp.Or(a.name, own.Policy, tenants.DefaultPolicy)
	if a.inline != nil {
		saved, err := s.Tenants.SaveInline(tx, caller, *a.inline)
		if err != nil {
			return err
		}
		name = saved.Name
	}
	current, err := own.pin(tx, caller, name)
	if err != nil {
		return err
	}
	row.Policy, row.Tier = name, current.Tier
	if name != tenants.DefaultPolicy {
		row.PolicyRevision = own.PolicyRevision
	}
	layers, errLayers := row.boundingLayers(tx, own)
	stack, err := compiled.Stack(layers)
	rootUnasked := a.rootUnasked && name != tenants.DefaultPolicy && caller.Can(sdk.ActionSessionsRoot)
	if err := cmp.Or(errLayers, err); err != nil {
		return err
	} else if err := e.allowRootUser(caller, row, stack); err != nil {
		return err
	} else if err := row.fit(own, stack, rootUnasked && !e.snapshot.hasMemory()); err != nil {
		return err
	}
	row.Need.Tier = placementTier(stack, caller.Binding)
	row.AuditMode = stack[0].Policy.Audits()
	for _, use := range stack.Secrets() {
		if err := own.binding(caller.Binding).RequireSecret(use.Name); err != nil {
			return err
		}
		row.Secrets = append(row.Secrets, use)
	}
	narrowings, err := e.inheritLimits(tx, own, row)
	if a.narrow != nil {
		narrowings = append(narrowings, *a.narrow)
	}
	if len(narrowings) > maxNarrowings {
		return problem.Invalid("narrow", "a session has at most %d narrowings, with those that it inherits", maxNarrowings)
	}
	for _, narrowing := range narrowings {
		saved, failed := tenants.SaveNarrowing(tx, caller, row.ID, narrowing)
		row.Narrowings, err = cmp.Or(saved, &tenants.Revision{}).Number, cmp.Or(err, failed)
	}
	return err
}

// boundingLayers are those that a sandbox's settings must fit. Giving up the task's
// egress gains no root or writable path that its policy forbids.
func (s *session) boundingLayers(tx *store.Tx, own *task) (layers []wire.Layer, _ error) {
	for _, under := range []*session{s, {Policy: own.Policy, PolicyRevision: own.PolicyRevision}} {
		if under != s && cmp.Or(own.Policy, s.Policy) == s.Policy {
			break
		}
		more, err := under.grantingLayers(tx)
		if layers = append(layers, more...); more == nil {
			return nil, cmp.Or(err, error(problem.Invalid("policy", "the task's policy %q has been deleted", under.Policy)))
		}
	}
	return layers, nil
}

// fit holds a session's own settings within the pinned and the current revision.
func (s *session) fit(own *task, stack policy.Stack, rootUnasked bool) error {
	wantsRoot, root := s.Sandbox.Root, true
	for _, layer := range stack {
		p := layer.Policy
		if root = root && p.Sandbox.Root; wantsRoot && !root {
			return problem.New(sdk.CodeForbidden, "the policy %s does not permit sandbox.root", layer.Name)
		} else if !p.PermitsPurpose(own.Purpose) {
			return problem.New(sdk.CodeForbidden, "the policy %s is only for the purposes %q, and the task's is %q", layer.Name, p.Purposes, own.Purpose)
		}
	}
	s.Sandbox.Root = wantsRoot || (root && rootUnasked)
	chosen := len(s.Sandbox.Writable) > 0
	for _, layer := range slices.Backward(stack) {
		allowed := layer.Policy.Sandbox.Writable
		if len(s.Sandbox.Writable) == 0 {
			s.Sandbox.Writable = allowed
		}
		for _, dir := range s.Sandbox.Writable {
			if len(allowed) > 0 && !slices.ContainsFunc(allowed, func(outer string) bool { return within(dir, outer) }) {
				advice := map[bool]string{false: "; name directories that both revisions permit"}[chosen]
				return problem.New(sdk.CodeForbidden, "the policy %s does not permit writing to %s%s", layer.Name, dir, advice)
			}
		}
	}
	return checkDirectories("sandbox.writable", s.Sandbox.Writable)
}

// provide returns what the sandbox is given: what it starts from, the tenant's root, and for each secret what stands in for it.
func (s *Service) provide(tx *store.Tx, row *session) (g granted, err error) {
	g.env = map[string]string{}
	g.root, err = s.Tenants.Root(tx)
	if err = cmp.Or(err, row.describeOrigin(tx, &g)); err != nil || len(row.Secrets) == 0 {
		return g, err
	}
	stored, err := tenants.SecretsFor(tx, row.secretNames(), row.RunID)
	for _, use := range row.Secrets {
		i := slices.IndexFunc(stored, func(secret tenants.Secret) bool { return secret.Name == use.Name && secret.RevokedAt == nil })
		if i < 0 && err == nil && row.StartedAt != nil {
			continue // as if it had been revoked while the session ran
		} else if i < 0 || err != nil {
			return g, cmp.Or(err, error(problem.Invalid("policy", "it needs the secret %q, which does not exist", use.Name)))
		}
		if g.env[use.Env] = stored[i].Placeholder; stored[i].Kind == sdk.SecretDecoy {
			g.env[use.Env], err = s.Tenants.OpenSecret(tx, &stored[i])
		}
	}
	addAWSVariables(g.env, row.Secrets, stored)
	return g, err
}

func (s *session) secretNames() []string {
	names := []string{}
	for _, use := range s.Secrets {
		names = append(names, use.Name)
	}
	return names
}
