package tenants

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// The names of revisions that no tenant can choose, as theirs have no colon.
const (
	// DefaultPolicy is built in, and allows no egress.
	DefaultPolicy   = "default"
	TenantCeiling   = "ceiling:tenant"
	OperatorCeiling = "ceiling:operator"
	inlinePrefix    = "inline:"
	narrowingPrefix = "narrowing:"
	// DrillPrefix starts the names of assurance runs' own policies and secrets.
	DrillPrefix = "drill:"
)

// Nothing deletes a revision, since evidence refers to it.
const (
	// maxRevisions is of each name, and of all inline policies together.
	maxRevisions = 10_000
	// maxNarrowing is small, because a task token can save one.
	maxNarrowing = 16 << 10
)

// Revision is a policy or a limit, as it was once saved.
type Revision struct {
	store.Owned
	ID                 string `gorm:"primaryKey"`
	Name               string
	Number             int64
	IsLimit, IsCurrent bool
	Digest, Tier       string
	Source, Canonical  string
	CreatedBy          string
	CreatedAt          time.Time
}

var builtIn = Revision{
	Name: DefaultPolicy, IsCurrent: true, Digest: policy.Default.Digest(), Tier: policy.Default.Tier,
	Source: string(policy.Default.Canonical()), Canonical: string(policy.Default.Canonical()),
}

// View implements store.Listed.
func (r Revision) View() (string, sdk.Policy) {
	return r.ID, sdk.Policy{
		Name: r.Name, Revision: r.Number, Digest: r.Digest, Tier: r.Tier, Current: r.IsCurrent, Document: r.Source, CreatedBy: r.CreatedBy, CreatedAt: r.CreatedAt,
	}
}

// Label names a revision in decisions and in evidence.
func Label(name string, number int64) string { return name + "@" + strconv.FormatInt(number, 10) }

// Layer is the revision as a worker gets it.
func (r *Revision) Layer() wire.Layer {
	return wire.Layer{Name: Label(r.Name, r.Number), Document: r.Canonical, Limit: r.IsLimit}
}

// Compiled returns the revision ready for deciding.
func (r *Revision) Compiled() (*policy.Policy, error) { return compiled.Policy(r.Layer()) }

var withoutSource = store.Without("source")

func named(name string) store.Clause { return store.Where("name = ?", name) }

// CurrentRevision returns nil if there is no such policy, or it was deleted.
func CurrentRevision(tx *store.Tx, name string, clauses ...store.Clause) (*Revision, error) {
	if name == DefaultPolicy {
		return new(builtIn), nil
	}
	return store.Maybe[Revision](tx, append(clauses, named(name), store.Where("is_current"))...)
}

// FindRevision takes a name for the current revision, or a label.
func FindRevision(tx *store.Tx, label string) (found *Revision, err error) {
	name, written, numbered := strings.Cut(label, "@")
	number, errNumber := strconv.ParseInt(written, 10, 64)
	switch {
	case !utf8.ValidString(name) || CheckLine("", name) != nil:
	case !numbered || (name == DefaultPolicy && written == "0"):
		found, err = CurrentRevision(tx, name)
	case errNumber == nil:
		found, err = store.Maybe[Revision](tx, named(name), store.Where("number = ?", number))
	}
	if found == nil {
		return nil, cmp.Or(err, error(problem.NotFound("policy")))
	}
	return found, nil
}

var areCeilings = store.Where("name IN (?, ?) AND is_current", OperatorCeiling, TenantCeiling)

// Ceilings returns the operator's and the tenant's own, where they are set.
func Ceilings(tx *store.Tx) ([]Revision, error) {
	return store.List[Revision](tx, areCeilings, store.OrderBy("name"))
}

// Narrowings returns a session's, oldest first.
func Narrowings(tx *store.Tx, sessionID string) ([]Revision, error) {
	return store.List[Revision](tx, named(narrowingPrefix+sessionID), withoutSource, store.OrderBy("number"))
}

// Parsed is a document that has been found valid.
type Parsed struct {
	*policy.Policy
	source string
	limit  bool
}

// Parse reads a policy, and blames a field of the request if it is invalid. source may be nil if there are presets.
func Parse(field string, source []byte, presets ...string) (Parsed, error) {
	parsed, err := policy.WithPresets(field, source, presets)
	if err == nil && len(presets) > 0 {
		source = parsed.Canonical()
	}
	return checked(field, Parsed{Policy: parsed}, source, err)
}

// ParseLimit is Parse for a ceiling or a narrowing.
func ParseLimit(field string, source []byte) (Parsed, error) {
	parsed, err := policy.ParseLimit(field, source)
	return checked(field, Parsed{Policy: parsed, limit: true}, source, err)
}

func checked(field string, parsed Parsed, source []byte, err error) (Parsed, error) {
	if err != nil {
		invalid := problem.New(sdk.CodeInvalidRequest, "%s", text.Clip(err.Error(), 16<<10))
		invalid.Field = field
		return parsed, invalid
	}
	// What is not plain UTF-8 cannot be stored as text.
	if parsed.source = string(source); !utf8.Valid(source) || bytes.Contains(source, []byte{0}) {
		parsed.source = string(parsed.Canonical())
	}
	return parsed, nil
}

// save makes a document the current revision of a name, unless it already is. The tenant must be locked.
func save(tx *store.Tx, name string, parsed Parsed, by string) (_ *Revision, changed bool, err error) {
	current, errCurrent := CurrentRevision(tx, name)
	if errCurrent != nil || (current != nil && current.Digest == parsed.Digest()) {
		return current, false, errCurrent
	}
	last, errLast := store.Aggregate[Revision, int64](tx, "COALESCE(MAX(number), 0)", named(name))
	if last >= maxRevisions {
		return nil, false, problem.New(sdk.CodeConflict, "a policy has at most %d revisions; go on under another name", maxRevisions)
	}
	fresh := &Revision{
		ID: ids.New("rev"), Name: name, Number: last + 1, IsLimit: parsed.limit, IsCurrent: true, Digest: parsed.Digest(), Tier: parsed.Tier,
		Source: parsed.source, Canonical: string(parsed.Canonical()), CreatedBy: by,
	}
	return fresh, true, cmp.Or(errLast, retire(tx, name), store.Insert(tx, fresh))
}

func retire(tx *store.Tx, name string) error {
	_, err := store.Change[Revision](tx, store.Set{"is_current": false}, named(name), store.Where("is_current"))
	return err
}

// SaveNarrowing adds to a session's narrowings. The tenant must be locked.
func SaveNarrowing(tx *store.Tx, caller *Caller, sessionID string, parsed Parsed) (*Revision, error) {
	if max(len(parsed.source), len(parsed.Canonical())) > maxNarrowing {
		return nil, problem.New(sdk.CodeTooLarge, "a narrowing is at most %d bytes", maxNarrowing)
	}
	if len(parsed.Kill) > 0 || parsed.Assurance.Required {
		return nil, problem.Invalid("narrow", "a narrowing cannot set kill or assurance, which reach beyond its session's egress")
	}
	saved, _, err := save(tx, narrowingPrefix+sessionID, parsed, caller.ID)
	return saved, err
}

// SaveInline stores a policy that came with a session, under a name made of its
// digest. The tenant must be locked.
func (s *Service) SaveInline(tx *store.Tx, caller *Caller, parsed Parsed) (*Revision, error) {
	_, sum, _ := strings.Cut(parsed.Digest(), ":")
	name := inlinePrefix + sum[:24]
	if err := cmp.Or(caller.Require(sdk.ActionPoliciesWrite), caller.mayGrant(name, nil, parsed.Policy)); err != nil {
		return nil, err
	}
	saved, fresh, err := save(tx, name, parsed, caller.ID)
	if err == nil && fresh {
		err = s.passWidening(tx, caller, saved)
	}
	if fresh && store.RequireRoom[Revision](tx, "", maxRevisions+1, store.Where("name LIKE ?", inlinePrefix+"%")) != nil {
		err = cmp.Or(err, error(problem.New(sdk.CodeConflict, "a tenant has at most %d different inline policies; save this one under a name", maxRevisions)))
	}
	return saved, err
}
