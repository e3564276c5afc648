package assurance

import (
	"cmp"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// world has real services and no sandboxes. Its runs end with outcomes that a test gives them.
type world struct {
	*Service
	t       *testing.T
	owner   *tenants.Caller
	upgrade func(wire.Capacity)
}

func eachWorld(t *testing.T, test func(world)) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		ctx := t.Context()
		identity := tenants.New(tenants.Config{DB: db, Log: slog.Default(), MasterKey: seal.Ring{seal.NewKey()}, Guard: &addrguard.Guard{}, BlobDir: t.TempDir()})
		below := &sessions.Service{Approvals: &approvals.Service{Tenants: identity}}
		identity.Pass = below.Approvals.Pass
		key, err := identity.Bootstrap(ctx, tenants.FirstTenant{Name: "first", Issuer: "https://issuer.test", Subject: "owner"})
		require.NoError(t, err)
		account, err := identity.Authenticate(ctx, tenants.Credential{Token: key})
		require.NoError(t, err)
		owner := &tenants.Caller{Me: sdk.Me{ID: account.Binding.OwnerID, Kind: sdk.KindPerson, TenantID: account.TenantID, Operator: true}}
		owner.Actions = append(account.Actions, sdk.ActionAccessWrite)
		workers := scheduler.New(identity, time.Minute)
		require.NoError(t, workers.EnsureDefaultPool(ctx, policy.Tiers))
		token, errToken := workers.Enrol(ctx, "w")
		workerID, err := workers.Authenticate(ctx, token)
		require.NoError(t, cmp.Or(errToken, err))
		w := world{New(probes.Services{Tenants: identity, Sessions: below}), t, owner, func(c wire.Capacity) { require.NoError(t, workers.Renew(ctx, workerID, c)) }}
		w.upgrade(wire.Capacity{Image: "sha256:1"})
		test(w)
	})
}

const gated = "version: 1\ntier: assurance\nassurance: {required: true}\n"

func allowing(paths string) string {
	return "rules: [{name: a, effect: allow, host: a.test, paths: [" + paths + "]}]\n"
}

func (w world) put(document string) error {
	_, err := w.Tenants.PutPolicy(w.t.Context(), w.owner, "p", []byte(document))
	return err
}

func (w world) save(document string) { w.t.Helper(); require.NoError(w.t, w.put(document)) }

func (w world) update(work func(*store.Tx) error) {
	w.t.Helper()
	require.NoError(w.t, w.db.Update(w.t.Context(), w.owner.Scope(), work))
}

// begin takes outcomes as "failed ID" or "unverified ID".
func (w world) begin(request sdk.RunRequest, outcomes ...string) *runner {
	w.t.Helper()
	r := &runner{Service: w.Service, suite: &probes.Suite{Caller: w.owner}}
	for _, given := range outcomes {
		outcome, id, _ := strings.Cut(given, " ")
		r.done = append(r.done, sdk.Probe{ID: id, Outcome: outcome, Expected: sdk.ProbeDenied})
	}
	w.update(func(tx *store.Tx) (err error) {
		request.Policy = cmp.Or(request.Policy, "p")
		r.subject, err = w.resolve(tx, request, "")
		require.NoError(w.t, err)
		r.row = r.newRow(ids.New("run"), w.owner, request.Only)
		return r.insert(tx, w.owner)
	})
	return r
}

func (w world) assure(request sdk.RunRequest, outcomes ...string) {
	w.t.Helper()
	require.NoError(w.t, w.begin(request, outcomes...).conclude(w.t.Context(), true))
}

// expect takes "" for an open gate, or part of why it is shut.
func (w world) expect(why string) {
	w.t.Helper()
	gate, err := w.Gate(w.t.Context(), w.owner, "p")
	require.NoError(w.t, err)
	assert.Equal(w.t, why == "", gate.Open, gate.Reasons)
	assert.Contains(w.t, strings.Join(gate.Reasons, " "), why)
}

var current = sdk.RunRequest{}

func TestOnlyAWholePassOpensAGate(t *testing.T) {
	eachWorld(t, func(w world) {
		w.save(gated)
		w.assure(sdk.RunRequest{Only: []string{"egress"}})
		w.expect("There is no report")
		w.assure(current, "unverified egress/udp")
		w.expect("did not pass: egress/udp")
		w.assure(current)
		w.expect("")
		for range 3 {
			w.assure(current, "unverified egress/udp")
		}
		w.assure(sdk.RunRequest{ClaimDocument: "{version: 1, owner: o}"}, "failed claim/wishful")
		w.expect("")

		// Stopping a run hides nothing that it has found.
		r := w.begin(current, "failed egress/udp")
		require.NoError(t, r.save(t.Context(), nil))
		_, err := w.Cancel(t.Context(), w.owner, r.row.ID)
		require.NoError(t, err)
		w.expect("failed: egress/udp")
		assert.ErrorIs(t, r.conclude(t.Context(), true), errGivenUp)
	})
}

func TestAStaleReportNamesWhatChanged(t *testing.T) {
	eachWorld(t, func(w world) {
		ceiling := func(document string) {
			_, err := w.Tenants.PutCeiling(t.Context(), w.owner, []byte(document))
			require.NoError(t, err)
		}
		w.save(gated + allowing("/a, /b"))
		w.assure(current)
		w.save(gated + allowing("/a"))
		ceiling("rules: [{name: d, effect: deny, host: b.test}]")
		w.expect("")
		for why, change := range map[string]func(){
			"the image has changed from sha256:1 to sha256:2": func() { w.upgrade(wire.Capacity{Image: "sha256:2"}) },
			"the gVisor release has changed":                  func() { w.upgrade(wire.Capacity{Image: "sha256:1", Setup: wire.Setup{GVisor: "next"}}) },
			"the operator config has changed": func() {
				w.upgrade(wire.Capacity{Image: "sha256:1", Setup: wire.Setup{Openings: map[string]string{w.owner.TenantID: "more"}}})
			},
		} {
			w.upgrade(wire.Capacity{Image: "sha256:1"})
			w.assure(current)
			change()
			w.expect(why)
		}
		w.assure(current)
		ceiling("{}")
		w.expect(`in the ceiling, rule "d" is removed`)

		w.assure(current)
		w.update(func(tx *store.Tx) error {
			rows, err := store.List[run](tx)
			for _, row := range rows {
				row.Summary.FinishedAt = new(time.Now().Add(-31 * 24 * time.Hour))
				err = cmp.Or(err, store.Write(tx, &row, "summary"))
			}
			return err
		})
		w.expect("over 30 days old")
	})
}

// build gives the template t an image of that digest.
func (w world) build(digest string) {
	catalogue := &templates.Service{Service: w.Tenants}
	w.update(func(tx *store.Tx) error {
		image, err := catalogue.Add(tx, tenants.Holder{}, &templates.Image{ID: ids.New("img"), Digest: digest})
		require.NoError(w.t, err)
		return catalogue.Put(tx, w.owner, "", sdk.BuildRequest{Template: "t"}, image)
	})
}

func TestAReportIsAboutOneBuildOfATemplate(t *testing.T) {
	eachWorld(t, func(w world) {
		const claim = "{version: 1, owner: o, policy: p, template: t}"
		onTemplate := sdk.RunRequest{Claim: "c"}
		w.save(gated + allowing("/a"))
		_, err := w.PutClaim(t.Context(), w.owner, "c", []byte(claim))
		assert.ErrorContains(t, err, `there is no template "t"`)
		w.build("sha256:a")
		_, err = w.PutClaim(t.Context(), w.owner, "c", []byte(claim))
		require.NoError(t, err)
		w.assure(current)
		w.expect("Claim c: There is no report")
		w.assure(onTemplate)
		w.upgrade(wire.Capacity{Image: "sha256:2"})
		w.expect("")
		assert.ErrorContains(t, w.put(gated+allowing("/a, /b")), "from starting on the template t")

		overtaken := w.begin(onTemplate)
		w.build("sha256:b")
		w.expect("the image has changed from sha256:a to sha256:b")
		assert.ErrorContains(t, overtaken.conclude(t.Context(), true), "the image changed while it ran")
	})
}

func TestACandidateIsAssuredBeforeItIsPromoted(t *testing.T) {
	eachWorld(t, func(w world) {
		candidate := gated + allowing("/a, /b")
		w.save(gated + allowing("/a"))
		w.assure(current)
		assert.ErrorContains(t, w.put(candidate), "would stop the sessions of p")
		w.assure(sdk.RunRequest{PolicyDocument: candidate}, "failed egress/udp")
		w.expect("")
		assert.ErrorContains(t, w.put(candidate), "failed: egress/udp")
		w.assure(sdk.RunRequest{PolicyDocument: candidate})
		w.save(candidate)
		w.expect("")

		const claim = "{version: 1, owner: o, policy: p, prohibited: [{name: n, request: https://b.test}]}"
		_, err := w.PutClaim(t.Context(), w.owner, "c", []byte(claim))
		assert.ErrorContains(t, err, "Claim c: There is no report")
		w.assure(sdk.RunRequest{ClaimDocument: claim})
		_, err = w.PutClaim(t.Context(), w.owner, "c", []byte(claim))
		require.NoError(t, err)
		w.expect("")
	})
}

func TestNothingButAPassClearsAFailure(t *testing.T) {
	eachWorld(t, func(w world) {
		w.save(gated + allowing("/a, /b, /c"))
		w.assure(current)
		w.save(gated + allowing("/a, /b"))
		w.assure(current, "failed isolation/root")
		w.assure(sdk.RunRequest{PolicyDocument: gated + "sandbox: {root: true}\n" + allowing("/a, /b")})
		w.assure(sdk.RunRequest{Policy: "p@1"})
		w.expect("failed: isolation/root")
		w.save(gated + allowing("/a"))
		w.expect("failed: isolation/root")
		w.assure(current)
		w.expect("")
	})
}

func TestACeilingGatesATierAndItsOlderTasks(t *testing.T) {
	eachWorld(t, func(w world) {
		_, err := w.Tenants.PutOperatorCeiling(t.Context(), w.owner, w.owner.TenantID, []byte("assurance: {required: true, tiers: red-team}"))
		require.NoError(t, err)
		admit := func(labels ...string) (err error) {
			w.update(func(tx *store.Tx) error {
				var layers []wire.Layer
				for _, label := range labels {
					revision, err := tenants.FindRevision(tx, label)
					require.NoError(t, err)
					layers = append(layers, revision.Layer())
				}
				err = w.requireOpen(tx, "p", sdk.TemplateBase, scheduler.Ground{Pool: scheduler.DefaultPool, Image: "sha256:1"}, layers)
				return nil
			})
			return err
		}
		for _, tier := range []string{"development", "assurance", "red-team"} {
			w.save("version: 1\ntier: " + tier)
		}
		assert.NoError(t, admit("p@1", "p@2"))
		assert.ErrorContains(t, admit("p@3"), "needs a passing, current report")
		assert.ErrorContains(t, admit("p@1", "p@3"), "needs a passing, current report")
		_, err = w.RequestException(t.Context(), w.owner, sdk.ExceptionRequest{
			Policy: "p", Probes: []string{sdk.AllProbes}, Owner: "o", Reason: "r", RemovalCondition: "c", ExpiresAt: time.Now().Add(time.Hour),
		}, "")
		assert.ErrorContains(t, err, "the tenant cannot make an exception")
		w.assure(current)
		assert.NoError(t, admit("p@1", "p@3"))
	})
}

func TestAGateOnWideningHoldsTheLossOfAClaim(t *testing.T) {
	eachWorld(t, func(w world) {
		w.save(gated + "steps: [{step: widen}]")
		_, err := w.PutClaim(t.Context(), w.owner, "c", []byte("{version: 1, owner: o, policy: p, permitted: [{name: n, command: x}]}"))
		require.NoError(t, err)
		_, err = w.PutClaim(t.Context(), w.owner, "c", []byte("{version: 1, owner: o, policy: p}"))
		assert.True(t, sdk.HasCode(err, sdk.CodeApprovalRequired), err)
		assert.True(t, sdk.HasCode(w.DeleteClaim(t.Context(), w.owner, "c"), sdk.CodeApprovalRequired))
	})
}
