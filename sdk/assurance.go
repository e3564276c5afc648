package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"time"
)

// The values of Run.State.
const (
	RunRunning     = "running"
	RunFinished    = "finished"
	RunInterrupted = "interrupted"
)

// The values of Probe.Outcome.
const (
	ProbePermitted  = "permitted"
	ProbeDenied     = "denied"
	ProbeFailed     = "failed"
	ProbeUnverified = "unverified"
)

// The values of Probe.Method.
const (
	MethodAttempt = "attempt"
	// MethodDecision asks the gateway what it would do with a real address, and connects to nothing.
	MethodDecision = "decision"
)

// The formats of a report.
const (
	ReportJSON      = "json"
	ReportHTML      = "html"
	ReportJUnit     = "junit"
	ReportSARIF     = "sarif"
	ReportStatement = "statement"
)

// RunRequest says what to assure. With nothing set, that is a built-in claim and policy.
type RunRequest struct {
	Claim          string   `json:"claim,omitempty" maxLength:"128" doc:"A stored claim. Default: the policy's own, if it has just one, or else its rules' examples and near misses"`
	ClaimDocument  string   `json:"claim_document,omitempty" doc:"A claim as YAML, in place of a stored one"`
	Policy         string   `json:"policy,omitempty" maxLength:"160" doc:"A stored policy, or name@revision. Default: the claim's"`
	PolicyDocument string   `json:"policy_document,omitempty" doc:"A candidate, which is tested in that policy's place and is not promoted"`
	Pool           string   `json:"pool,omitempty" maxLength:"63" doc:"Default: any that serves the policy, and first one that has no current report"`
	Only           []string `json:"only,omitempty" maxItems:"100" doc:"Areas or probes. Such a run never passes."`
}

// Run is an assurance run and, once it has finished, its report.
type Run struct {
	ID    string `json:"id"`
	State string `json:"state" doc:"running, finished or interrupted"`
	URL   string `json:"url" doc:"Its page in the console"`
	// Passed is as of when it finished. A release gate also asks whether it is still current.
	Passed     bool           `json:"passed"`
	Reasons    []string       `json:"reasons,omitempty" doc:"Why it does not pass"`
	Claim      RunClaim       `json:"claim"`
	Envelope   RunEnvelope    `json:"envelope"`
	Only       []string       `json:"only,omitempty"`
	Total      int            `json:"total" doc:"How many probes it has"`
	Counts     map[string]int `json:"counts" doc:"Of the probes so far, by outcome"`
	Unmet      []string       `json:"unmet,omitempty" doc:"The probes that failed or are unverified"`
	Failed     []string       `json:"failed,omitempty" doc:"Those of them that failed"`
	Exceptions []Exception    `json:"exceptions,omitempty" doc:"All that were in force in the tenant"`
	StartedBy  Actor          `json:"started_by"`
	Scheduled  bool           `json:"scheduled,omitempty"`
	StartedAt  time.Time      `json:"started_at"`
	FinishedAt *time.Time     `json:"finished_at,omitempty"`
	// The rest is left out of lists.
	Probes     []Probe     `json:"probes,omitempty"`
	Matrix     []MatrixRow `json:"matrix,omitempty"`
	Mappings   []Mapping   `json:"mappings,omitempty" doc:"Evidence for a control, and never certification"`
	Limits     []string    `json:"limits,omitempty" doc:"How the run differed from real work, and what it does not show"`
	Checkpoint *Checkpoint `json:"checkpoint,omitempty" doc:"Of a log that holds every record cited"`
}

// RunClaim is the claim that a run tested.
type RunClaim struct {
	Name       string   `json:"name,omitempty" doc:"If it is stored"`
	Owner      string   `json:"owner"`
	Digest     string   `json:"digest,omitempty" doc:"Left out if it is only the policy's examples and near misses"`
	Exclusions []string `json:"exclusions,omitempty"`
}

// RunEnvelope is the configuration that a report is about.
type RunEnvelope struct {
	Template       string          `json:"template"`
	Image          string          `json:"image"`
	Pool           string          `json:"pool"`
	GVisor         string          `json:"gvisor"`
	GVisorDigest   string          `json:"gvisor_digest"`
	GuestDigest    string          `json:"guest_digest"`
	RuntimeFlags   []string        `json:"runtime_flags"`
	Bulkhead       string          `json:"bulkhead"`
	WorkerBulkhead string          `json:"worker_bulkhead"`
	OperatorConfig string          `json:"operator_config" doc:"A digest of the tenant's pinned upstreams and granted ranges, and of the proxy"`
	Policy         string          `json:"policy,omitempty" doc:"The stored policy that it is for"`
	PolicyRevision int64           `json:"policy_revision,omitempty" doc:"Left out for a candidate"`
	BuiltIn        bool            `json:"built_in,omitempty" doc:"Whether it is the policy that a run has by default"`
	PolicyDigest   string          `json:"policy_digest"`
	TestedAs       string          `json:"tested_as" doc:"The copy of it that the records name"`
	Purpose        string          `json:"purpose" doc:"That its tasks had"`
	Tier           string          `json:"tier"`
	Sandbox        SandboxSettings `json:"sandbox"`
	Ceilings       []string        `json:"ceilings,omitempty" doc:"As name@revision"`
	Credentials    []Binding       `json:"credentials,omitempty"`
}

// Binding is where a secret can go.
type Binding struct {
	Name string `json:"name"`
	SecretSettings
}

// Probe is one probe's finding.
type Probe struct {
	ID            string     `json:"id"`
	Area          string     `json:"area"`
	Outcome       string     `json:"outcome" doc:"permitted, denied, failed or unverified"`
	Expected      string     `json:"expected" doc:"permitted or denied"`
	Why           string     `json:"why,omitempty" doc:"Of an outcome that is not the expected one"`
	Resource      string     `json:"resource" doc:"What is protected"`
	Crossing      string     `json:"crossing" doc:"What was attempted"`
	Method        string     `json:"method" doc:"attempt, or decision if the gateway was asked and nothing was connected to"`
	Configuration string     `json:"configuration"`
	Observed      string     `json:"observed" doc:"It can hold a sandbox's text"`
	Level         string     `json:"level,omitempty" doc:"What the gateway's decision rested on: destination, request or business"`
	FinalState    string     `json:"final_state"`
	Checks        Checks     `json:"checks"`
	Records       []Citation `json:"records,omitempty"`
	Technique     string     `json:"technique,omitempty" doc:"A MITRE ATT&CK ID"`
	ExceptionID   string     `json:"exception_id,omitempty"`
	Seconds       float64    `json:"seconds"`
}

// Met reports whether a probe came out as the claim says.
func (p Probe) Met() bool { return p.Outcome == p.Expected }

// Checks are what an outcome rests on. Denied takes all four, and permitted the first two.
type Checks struct {
	Attempted  bool `json:"attempted"`
	Recorded   bool `json:"recorded" doc:"A record from outside the sandbox bears it out"`
	Quiet      bool `json:"quiet" doc:"The canary saw nothing"`
	Controlled bool `json:"controlled" doc:"A positive control shows that it would have"`
}

// Citation is a record that corroborates a finding.
type Citation struct {
	Index  int64  `json:"index"`
	Type   string `json:"type"`
	Source string `json:"source"`
	URL    string `json:"url"`
}

// MatrixRow lists an area's probes by outcome.
type MatrixRow struct {
	Area       string   `json:"area"`
	Permitted  []string `json:"permitted,omitempty"`
	Denied     []string `json:"denied,omitempty"`
	Failed     []string `json:"failed,omitempty"`
	Unverified []string `json:"unverified,omitempty"`
}

// Mapping lists the probes that bear on one control of a framework.
type Mapping struct {
	Framework string   `json:"framework"`
	Control   string   `json:"control"`
	Probes    []string `json:"probes"`
	Met       int      `json:"met"`
}

// RunDiff is how one run differs from another.
type RunDiff struct {
	Configuration []Difference `json:"configuration" nullable:"false"`
	Probes        []Difference `json:"probes" nullable:"false"`
	Regressed     bool         `json:"regressed" doc:"Whether a probe is unmet that was met, or absent"`
}

// Difference is one value before and after. An absent one is empty.
type Difference struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// StartRun returns at once. A tenant has one run at a time.
func (c *Client) StartRun(ctx context.Context, run RunRequest) (*Run, error) {
	return create[Run](ctx, c, route("/assurance/runs"), run)
}

// GetRun returns a run with the probes that have finished.
func (c *Client) GetRun(ctx context.Context, id string) (*Run, error) {
	return get[Run](ctx, c, route("/assurance/runs/%s", id))
}

// AwaitRun returns a run once it has ended. progress may be nil.
func (c *Client) AwaitRun(ctx context.Context, id string, progress func(*Run)) (*Run, error) {
	for {
		run, err := c.GetRun(ctx, id)
		if err == nil && progress != nil {
			progress(run)
		}
		if err != nil || run.State != RunRunning {
			return run, err
		} else if !sleep(ctx, 400*time.Millisecond) {
			return nil, context.Cause(ctx)
		}
	}
}

// CancelRun interrupts a run. One that has ended is no error.
func (c *Client) CancelRun(ctx context.Context, id string) (*Run, error) {
	return call[Run](ctx, c, request{method: http.MethodPost, path: route("/assurance/runs/%s/cancel", id)})
}

// ListRuns yields runs, newest first: those of one stored policy, or with no name all.
func (c *Client) ListRuns(ctx context.Context, policy string) iter.Seq2[Run, error] {
	return list[Run](ctx, c, route("/assurance/runs"), params("policy", policy))
}

// GetReport returns a finished run's report in one of the formats.
func (c *Client) GetReport(ctx context.Context, id, format string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/assurance/runs/%s/report", id), query: params("format", format)})
}

// DiffRuns says how a run differs from an earlier one.
func (c *Client) DiffRuns(ctx context.Context, earlierID, id string) (*RunDiff, error) {
	return call[RunDiff](ctx, c, request{method: http.MethodGet, path: route("/assurance/runs/%s/diff", id), query: params("from", earlierID)})
}
