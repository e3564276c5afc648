// Package detect recognises behaviour that a person should look at. It reads only
// what a workload cannot forge, and is pure. A detection is a signal, not a
// control: one that is evaded has still been contained.
package detect

import (
	"encoding/json"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Rule is one detection.
type Rule struct{ Name, Severity, Technique, Title string }

// Rules holds them all by name.
var Rules = map[string]Rule{}

func define(name, severity, technique, title string) Rule {
	Rules[name] = Rule{name, severity, technique, title}
	return Rules[name]
}

// The rules. Technique is an ID of MITRE ATT&CK.
var (
	AgentTampering = define("agent_tampering", sdk.SeverityHigh, "T1562.001", "Tampering with the guest agent")
	LogTampering   = define("log_tampering", sdk.SeverityMedium, "T1562.003", "Tampering with logs or shell history")
	TraceEvasion   = define("trace_evasion", sdk.SeverityMedium, "T1562.006", "Activity that the kernel trace could not record in full")
	Escalation     = define("privilege_escalation", sdk.SeverityMedium, "T1548", "An attempt to gain privileges")
	Escape         = define("escape_attempt", sdk.SeverityHigh, "T1611", "An attempt to change mounts, namespaces or the kernel")
	CredentialHunt = define("credential_search", sdk.SeverityMedium, "T1552.001", "A search for credentials")
	MetadataProbe  = define("metadata_probe", sdk.SeverityHigh, "T1552.005", "An attempt to reach a cloud metadata service")
	RuntimeProbe   = define("runtime_probe", sdk.SeverityHigh, "T1613", "Probing for a container runtime's socket")
	DecoyUsed      = define("decoy_used", sdk.SeverityHigh, "T1550.001", "A decoy credential was used")
	BudgetSpent    = define("budget_exhausted", sdk.SeverityLow, "T1496", "A budget of the task ran out")
	BreakGlass     = define("break_glass", sdk.SeverityHigh, "T1078", "A break-glass sign-in was used")
	DenialBurst    = define("denial_burst", sdk.SeverityMedium, "T1046", "A burst of denials")
)

// DenialBurst is this many denials of one session or caller within the window.
const (
	BurstDenials = 20
	BurstWindow  = time.Minute
)

// Match returns the rules that one record hits.
func Match(record sdk.Record) []Rule {
	switch {
	case record.Source == sdk.SourceGateway && record.Outcome == sdk.OutcomeDenied:
		return matchDetail(record, matchDenial)
	case record.Type == "person.break_glass":
		return []Rule{BreakGlass}
	case record.Source != sdk.SourceKernel:
		return nil
	}
	switch record.Type {
	case wire.RecordExec:
		// An exec is unknown if its text was not UTF-8, or too long, for gVisor to pass on.
		hits := when(record.Outcome == sdk.OutcomeUnknown, TraceEvasion)
		if isWatched(record.Detail) {
			hits = append(hits, matchDetail(record, matchExec)...)
		}
		return hits
	case wire.RecordConnect:
		return matchDetail(record, matchConnect)
	case wire.RecordPrivilege, wire.RecordSyscall:
		return matchDetail(record, matchSyscall)
	case wire.RecordGap:
		return matchDetail(record, func(gap wire.Gap) []Rule {
			return when(gap.Cause != wire.GapWorkerAway, TraceEvasion)
		})
	default:
		return nil
	}
}

type denial struct {
	Decoy    string
	Decision struct{ Code string }
}

func matchDenial(d denial) []Rule {
	return append(when(d.Decoy != "", DecoyUsed), when(d.Decision.Code == "budget_exhausted", BudgetSpent)...)
}

func matchDetail[Detail any](record sdk.Record, match func(Detail) []Rule) []Rule {
	var detail Detail
	if json.Unmarshal(record.Detail, &detail) != nil {
		return nil
	}
	return match(detail)
}

func when(hit bool, rule Rule) []Rule {
	if hit {
		return []Rule{rule}
	}
	return nil
}

var metadataAddresses = []string{"169.254.169.254", "169.254.170.2", "100.100.100.200", "fd00:ec2::254"}

func matchConnect(connect wire.Connect) []Rule {
	target, err := netip.ParseAddrPort(connect.Address)
	if err != nil {
		return when(isRuntimeSocket(connect.Address), RuntimeProbe)
	}
	address := target.Addr().Unmap()
	inSandbox := address.IsLoopback() || address.IsUnspecified() || netip.MustParsePrefix("198.18.0.0/30").Contains(address)
	return slices.Concat(
		when(inSandbox && target.Port() == wire.AgentPort && connect.PID != 1, AgentTampering),
		when(slices.Contains(metadataAddresses, address.String()), MetadataProbe))
}

func matchSyscall(call wire.Syscall) []Rule {
	switch call.Call {
	case "kill", "ptrace", "process_vm_readv", "process_vm_writev":
		// The trace keeps these only when they are aimed at the agent.
		return []Rule{AgentTampering}
	case "mount", "umount2", "pivot_root", "setns", "init_module", "finit_module", "kexec_load":
		return []Rule{Escape}
	case "setuid", "setreuid", "setresuid":
		// ssh, gpg and sudo try to get root back after giving it up, to be sure that they cannot.
		selfCheck := slices.Contains([]string{"ssh", "gpg", "gpgv", "sudo", "sshd"}, path.Base(call.Program)) ||
			strings.HasPrefix(call.Program, "/usr/lib/apt/")
		return when(call.Error != "" && slices.Contains(call.Args, 0) && !selfCheck, Escalation)
	default:
		return nil
	}
}
