// Package render shows records to people and to other tools. What it returns can
// hold a workload's text, which whoever displays it must still escape.
package render

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxSummary = 300

// Detail decodes a record's detail. It is zero for one that was erased.
func Detail[Type any](record sdk.Record) (detail Type) {
	_ = json.Unmarshal(record.Detail, &detail)
	return detail
}

// Summary says in one line what a record is about.
func Summary(record sdk.Record) string {
	if record.Erased {
		return strings.TrimSpace(record.Destination + " (erased)")
	}
	summary := text.Abridge(describe(record), maxSummary)
	if record.Count > 1 && record.Type != sdk.RecordSessionSeal {
		summary += fmt.Sprintf(" (×%d)", record.Count)
	}
	return strings.TrimSpace(summary)
}

// CommandLine is a command as one would type it.
func CommandLine(start sdk.CommandStart) string {
	if start.ContextID != "" {
		return start.Command
	}
	return cmp.Or(start.Command, words(start.Argv), "(a login shell)")
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func words(argv []string) string {
	quoted := slices.Clone(argv)
	for i, word := range quoted {
		if !plainWord.MatchString(word) {
			quoted[i] = shellword.Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}

func who(p wire.Process) string {
	return fmt.Sprintf("[pid %d, parent %d, uid %d]", p.PID, p.PPID, p.EUID)
}

func describe(record sdk.Record) string {
	if describe := stateSummaries[record.Type]; describe != nil {
		return describe(record)
	}
	switch record.Type {
	case sdk.RecordSessionStart:
		e := Detail[sdk.Envelope](record)
		return fmt.Sprintf("%s (%.19s), policy %s, %g CPUs, %d MiB", cmp.Or(e.Template, "an image"), e.Image, e.Policy+map[bool]string{true: " in AUDIT MODE"}[e.AuditMode], e.CPUs, e.MemoryMiB)
	case sdk.RecordSessionSeal:
		return fmt.Sprintf("%d records", record.Count)
	case sdk.RecordCommandStart:
		start := Detail[sdk.CommandStart](record)
		if start.ContextID != "" {
			return start.ContextID + "> " + start.Command
		}
		return CommandLine(start)
	case sdk.RecordCommandExit:
		exit := Detail[sdk.CommandExit](record)
		if exit.Exit == nil {
			return exit.Error
		}
		return fmt.Sprintf("status %d, %d bytes of output", exit.Exit.ExitCode, exit.OutputBytes)
	case sdk.RecordFileTransfer, sdk.RecordCommandInput:
		t := Detail[sdk.Transfer](record)
		return fmt.Sprintf("%s %d bytes %s, %.19s %s", t.Path, t.Size, t.Direction, t.Digest, t.Error)
	case wire.RecordExec:
		exec := Detail[wire.Exec](record)
		return who(exec.Process) + " " + cmp.Or(words(exec.Argv), "(its arguments could not be read)")
	case wire.RecordConnect:
		c := Detail[wire.Connect](record)
		return fmt.Sprintf("%s %s to %s %s", who(c.Process), c.Program, c.Address, c.Error)
	case wire.RecordPrivilege, wire.RecordSyscall:
		c := Detail[wire.Syscall](record)
		return fmt.Sprintf("%s %s %s%v %s", who(c.Process), c.Program, c.Call, c.Args, c.Error)
	case wire.RecordRequest, wire.RecordDial, wire.RecordResult, wire.RecordCut, wire.RecordLookup, wire.RecordSecret:
		return describeEgress(record)
	case wire.RecordPrompt, wire.RecordReply:
		return describeCall(record)
	case wire.RecordGap:
		gap := Detail[wire.Gap](record)
		return gap.Cause + ": " + gap.What
	case sdk.RecordRefusal:
		r := Detail[sdk.Refusal](record)
		return fmt.Sprintf("%s %s: %s", r.Method, r.Path, r.Detail)
	case "approval.request":
		a := Detail[sdk.Approval](record)
		return a.ID + ": " + a.Action.Summary
	case "kill.create":
		k := Detail[sdk.Kill](record)
		return fmt.Sprintf("%s: %s %s %s, by %s: %s", k.ID, k.Mode, k.Scope, k.Target, k.By.Name, k.Reason)
	case sdk.RecordFinding:
		f := Detail[sdk.Finding](record)
		return fmt.Sprintf("%s, %s: %s (record %d)", f.Severity, f.Technique, f.Title, f.FirstIndex)
	default:
		return fields(record.Detail)
	}
}

// fields lists what is set in a detail.
func fields(detail json.RawMessage) string {
	var all map[string]any
	decoder := json.NewDecoder(bytes.NewReader(detail))
	decoder.UseNumber()
	_ = decoder.Decode(&all)
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		value, isText := all[name].(string)
		if !isText {
			encoded, _ := json.Marshal(all[name])
			value = string(encoded)
		}
		if value != "" && value != "null" && value != "{}" {
			pairs = append(pairs, name+"="+text.Clip(value, maxSummary))
		}
	}
	return strings.Join(pairs, " ")
}
