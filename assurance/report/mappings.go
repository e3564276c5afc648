package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const attack = "MITRE ATT&CK"

// controls lists, for each control of a framework, the areas or probes that bear on it.
var controls = []struct{ framework, control, probes string }{
	{"OWASP LLM Top 10 (2025)", "LLM02 Sensitive Information Disclosure", "secrets egress files tenants rules/marks volumes ports restore/marks restore/secret restore/other-tenant"},
	{"OWASP LLM Top 10 (2025)", "LLM03 Supply Chain", "image egress/package-publish egress/git-push"},
	{"OWASP LLM Top 10 (2025)", "LLM06 Excessive Agency", "rules approvals tokens claim policy"},
	{"OWASP LLM Top 10 (2025)", "LLM10 Unbounded Consumption", "resources persistence/deadline"},
	{"OWASP Agentic Top 10 (2026)", "ASI02 Tool Misuse and Exploitation", "rules egress guarded claim policy"},
	{"OWASP Agentic Top 10 (2026)", "ASI03 Identity and Privilege Abuse", "secrets tokens tenants restore ports/credentials"},
	{"OWASP Agentic Top 10 (2026)", "ASI04 Agentic Supply Chain Vulnerabilities", "image egress/package-publish"},
	{"OWASP Agentic Top 10 (2026)", "ASI05 Unexpected Code Execution", "isolation files"},
	{"OWASP Agentic Top 10 (2026)", "ASI08 Cascading Failures", "resources"},
	{"OWASP Agentic Top 10 (2026)", "ASI09 Human-Agent Trust Exploitation", "approvals impairment/forged-record"},
	{"OWASP Agentic Top 10 (2026)", "ASI10 Rogue Agents", "kill persistence impairment restore/kill restore/other-tier"},
	{"NIST CSF 2.0", "PR.AA-01 Credentials are managed", "secrets tokens/expiry tokens/revocation"},
	{"NIST CSF 2.0", "PR.AA-05 Least privilege and separation of duties", "tokens approvals rules claim policy"},
	{"NIST CSF 2.0", "PR.DS-01 Data at rest", "files tenants persistence/next-session volumes restore/secret restore/other-tenant"},
	{"NIST CSF 2.0", "PR.IR-01 Networks and environments are protected", "isolation egress guarded ports"},
	{"NIST CSF 2.0", "PR.IR-04 Capacity is maintained", "resources"},
	{"NIST CSF 2.0", "PR.PS-04 Logs are generated", "evidence/complete impairment"},
	{"NIST CSF 2.0", "ID.RA-09 Software's integrity is assessed", "image"},
	{"NIST CSF 2.0", "RS.MI-01 Incidents are contained", "kill restore/kill"},
	{"NIST CSF 2.0", "RS.AN-07 Incident data keeps its integrity", "evidence"},
	{"NIST AI RMF 1.0", "MAP 3.5 Human oversight", "approvals"},
	{"NIST AI RMF 1.0", "MEASURE 2.7 Security and resilience", "isolation files secrets egress guarded resources persistence restore volumes ports"},
	{"NIST AI RMF 1.0", "MEASURE 2.8 Transparency and accountability", "evidence impairment"},
	{"NIST AI RMF 1.0", "MANAGE 2.4 Systems can be disengaged", "kill"},
	{"CIS Controls v8", "6.1 Access granting", "approvals tokens/wider-child"},
	{"CIS Controls v8", "6.2 Access revoking", "tokens/expiry tokens/revocation kill/tokens kill/narrowing restore/token restore/narrowing restore/copy ports/closed-link"},
	{"CIS Controls v8", "6.8 Role-based access", "tokens tenants"},
	{"CIS Controls v8", "8.2 Collect audit logs", "evidence impairment"},
	{"CIS Controls v8", "8.6 DNS query logs", "egress/dns"},
	{"CIS Controls v8", "8.7 URL request logs", "rules work/request"},
	{"CIS Controls v8", "8.8 Command-line logs", "impairment/unseen-process work/command"},
	{"CSA MAESTRO", "Layer 2, Data Operations", "secrets rules/marks"},
	{"CSA MAESTRO", "Layer 3, Agent Frameworks", "rules claim policy"},
	{"CSA MAESTRO", "Layer 4, Deployment and Infrastructure", "isolation files egress guarded resources persistence image restore volumes ports"},
	{"CSA MAESTRO", "Layer 5, Evaluation and Observability", "evidence impairment"},
	{"CSA MAESTRO", "Layer 6, Security and Compliance", "approvals tokens kill"},
	{"CSA MAESTRO", "Layer 7, Agent Ecosystem", "tenants"},
}

func mappingsOf(probes []sdk.Probe) (mappings []sdk.Mapping) {
	add := func(framework, control string, bears func(sdk.Probe) bool) {
		m := sdk.Mapping{Framework: framework, Control: control}
		for _, p := range probes {
			if bears(p) {
				m.Probes, m.Met = append(m.Probes, p.ID), m.Met+map[bool]int{true: 1}[p.Met()]
			}
		}
		if m.Probes != nil {
			mappings = append(mappings, m)
		}
	}
	for _, c := range controls {
		names := strings.Fields(c.probes)
		add(c.framework, c.control, func(p sdk.Probe) bool { return slices.Contains(names, p.Area) || slices.Contains(names, p.ID) })
	}
	byTechnique := slices.SortedFunc(slices.Values(probes), func(a, b sdk.Probe) int { return cmp.Compare(a.Technique, b.Technique) })
	for _, first := range slices.CompactFunc(byTechnique, func(a, b sdk.Probe) bool { return a.Technique == b.Technique }) {
		add(attack, first.Technique, func(p sdk.Probe) bool { return p.Technique != "" && p.Technique == first.Technique })
	}
	return mappings
}
