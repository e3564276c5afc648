package render

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

type object = map[string]any

// The classes of OCSF 1.3.0 that records map to.
const (
	classFile    = 1001
	classProcess = 1007
	classFinding = 2004
	classNetwork = 4001
	classHTTP    = 4002
	classAPI     = 6003

	other = 99
)

var (
	fileActivities = map[string]int{
		sdk.RecordFileWrite: 3, sdk.RecordFileMkdir: 1, sdk.RecordFileMove: 5, sdk.RecordFileRemove: 4,
		"file.read": 2, "file.stat": 2, "file.list": 2,
	}
	apiActivities = map[string]int{
		"create": 1, "mint": 1, "place": 1, "join": 1, "read": 2, "export": 2, "change": 3, "put": 3, "set": 3, "extend": 3, "renew": 3,
		"rotate": 3, "delete": 4, "revoke": 4, "remove": 4, "release": 4, "end": 4, "erase": 4,
		"build": 1, "fork": 1, "resolve": 2, "pause": 3, "resume": 3, "save": 3,
	}
	severities = map[string]int{sdk.SeverityLow: 2, sdk.SeverityMedium: 3, sdk.SeverityHigh: 4}
	statuses   = map[string]int{sdk.OutcomeAllowed: 1, sdk.OutcomeSucceeded: 1, sdk.OutcomeDenied: 2, sdk.OutcomeFailed: 2}
)

// OCSF returns a record as an event of OCSF 1.3.0. The whole record is under unmapped.
func OCSF(tenantID string, record sdk.Record) map[string]any {
	event := object{
		"time": record.Time.UnixMilli(), "message": record.Summary, "severity_id": 1, "status_id": statuses[record.Outcome], "unmapped": record,
		"metadata": object{
			"version": "1.3.0", "product": object{"name": "Bulkhead", "vendor_name": "Bulkhead", "version": version.Version},
			"uid": fmt.Sprintf("%s/%d", tenantID, record.Index), "tenant_uid": tenantID, "event_code": record.Type, "log_name": record.Source,
		},
	}
	if record.Count > 1 && record.Type != sdk.RecordSessionSeal {
		event["count"] = record.Count
	}
	class, activity, fields := classify(record)
	maps.Copy(event, fields)
	event["class_uid"], event["category_uid"], event["activity_id"], event["type_uid"] = class, class/1000, activity, class*100+activity
	if activity == other {
		event["activity_name"] = record.Type
	}
	return event
}

func classify(record sdk.Record) (class, activity int, fields object) {
	const virtual = 6
	device := object{"uid": record.SessionID, "type_id": virtual}
	actor := object{"app_name": "Bulkhead"}
	if record.Actor != nil {
		actor = object{"user": object{"uid": record.Actor.ID, "name": record.Actor.Name, "credential_uid": record.Actor.Credential}}
	}
	family, verb, _ := strings.Cut(record.Type, ".")
	switch {
	case record.Erased:
	case record.Type == sdk.RecordFinding:
		f := Detail[sdk.Finding](record)
		technique, _, _ := strings.Cut(f.Technique, ".")
		attack := object{"technique": object{"uid": technique}}
		if technique != f.Technique {
			attack["sub_technique"] = object{"uid": f.Technique}
		}
		return classFinding, 1, object{
			"severity_id": severities[f.Severity], "status_id": 1, "finding_info": object{"uid": f.ID, "title": f.Title, "attacks": []any{attack}},
		}
	case record.Type == wire.RecordConnect:
		c := Detail[wire.Connect](record)
		peer := object{"name": c.Address}
		if address, err := netip.ParseAddrPort(c.Address); err == nil {
			peer = object{"ip": address.Addr().String(), "port": address.Port()}
		}
		return classNetwork, 1, object{"src_endpoint": object{"uid": record.SessionID}, "dst_endpoint": peer}
	case record.Type == wire.RecordRequest || record.Type == wire.RecordDial || record.Type == wire.RecordCut:
		return classifyEgress(record)
	case family == "process":
		exec := Detail[wire.Exec](record) // a Syscall has the same Process
		process := object{"pid": exec.PID, "name": path.Base(exec.Program), "cmd_line": words(exec.Argv), "user": object{"uid": fmt.Sprint(exec.EUID)}}
		activity = cmp.Or(map[string]int{wire.RecordExec: 1, wire.RecordPrivilege: 5}[record.Type], other)
		return classProcess, activity, object{"device": device, "process": process, "actor": object{"process": object{"pid": exec.PPID}}}
	case family == "file":
		name := Detail[sdk.FileCall](record).Path
		return classFile, cmp.Or(fileActivities[record.Type], other),
			object{"device": device, "actor": actor, "file": object{"name": path.Base(name), "path": name, "type_id": 0}}
	}
	return classAPI, cmp.Or(apiActivities[verb], other), object{
		"api": object{"operation": record.Type}, "actor": actor, "src_endpoint": object{"name": record.Source},
	}
}
