package tenants

import (
	"cmp"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Step is something on the control plane that a gate may hold.
type Step struct {
	policy.Act
	// Layers are those whose gates count.
	Layers []wire.Layer
	// Holds apply whatever the layers say.
	Holds []policy.Hold
	// Action and Body are what the approver sees. With Hidden, they are all that the approval binds.
	Action sdk.Action
	Body   []byte
	Hidden any
}

// CeilingLayers returns the layers over all that a tenant does.
func CeilingLayers(tx *store.Tx) (layers []wire.Layer, _ error) {
	ceilings, err := Ceilings(tx)
	for _, ceiling := range ceilings {
		layers = append(layers, ceiling.Layer())
	}
	return layers, err
}

// passWidening goes by the revision that saved has just replaced, even a deleted one,
// so a gate cannot be removed without passing it.
func (s *Service) passWidening(tx *store.Tx, caller *Caller, saved *Revision) error {
	previous, errPrevious := replacedBy(tx, saved)
	ceilings, err := Ceilings(tx)
	if err := cmp.Or(errPrevious, err); err != nil {
		return err
	}
	var layers []wire.Layer
	for _, ceiling := range ceilings {
		if ceiling.Name != saved.Name {
			layers = append(layers, ceiling.Layer())
		}
	}
	if previous != nil {
		layers = append(layers, previous.Layer())
	}
	step, err := Widening("save "+Label(saved.Name, saved.Number), previous, saved)
	if err != nil {
		return err
	}
	if step.Layers = layers; caller.proposes {
		development := !saved.IsLimit && saved.Tier == policy.TierDevelopment && cmp.Or(previous, saved).Tier == policy.TierDevelopment
		step.Holds = []policy.Hold{policy.Proposal(development)}
	}
	return s.Pass(tx, caller, step)
}

// noCeiling is what a first ceiling is compared with.
var noCeiling = Revision{Name: TenantCeiling, IsLimit: true, Canonical: "{}"}

// passNarrowing holds a proposal that widens nothing, but can stop work that is not the caller's:
// the ceiling, or a policy of another tier.
func (s *Service) passNarrowing(tx *store.Tx, caller *Caller, saved *Revision) error {
	previous, errPrevious := replacedBy(tx, saved)
	step, err := Widening("save "+Label(saved.Name, saved.Number), cmp.Or(previous, &noCeiling), saved)
	if err := cmp.Or(errPrevious, err); err != nil {
		return err
	}
	step.Holds = []policy.Hold{policy.Proposal(false)}
	return s.Pass(tx, caller, step)
}

func replacedBy(tx *store.Tx, saved *Revision) (*Revision, error) {
	return store.Maybe[Revision](tx, named(saved.Name), store.Where("number = ?", saved.Number-1))
}

// Widening describes the move from one revision, which may be nil, to another.
func Widening(summary string, from, to *Revision) (Step, error) {
	before, errBefore := cmp.Or(from, &builtIn).Compiled()
	after, err := to.Compiled()
	if err := cmp.Or(errBefore, err); err != nil {
		return Step{}, err
	}
	step := Step{Act: policy.Act{Kind: policy.StepWiden}, Action: sdk.Action{Summary: summary}, Body: []byte(to.Source), Hidden: to.Digest}
	for _, change := range policy.Diff(before, after).Items {
		step.Action.Fields = append(step.Action.Fields, sdk.Field{Name: map[bool]string{true: "widens", false: "also"}[change.Widens], Value: change.Message})
	}
	return step, nil
}

// Deletion is a step that erases stored data, or lets it be erased.
func Deletion(summary string, layers []wire.Layer) Step {
	return Step{Act: policy.Act{Kind: policy.StepDelete}, Layers: layers, Action: sdk.Action{Summary: summary}}
}

// PassDeletion is for a Deletion that only the ceilings can hold.
func (s *Service) PassDeletion(tx *store.Tx, caller *Caller, summary string) error {
	layers, err := CeilingLayers(tx)
	return cmp.Or(err, s.Pass(tx, caller, Deletion(summary, layers)))
}
