package ui

import (
	"maps"
)

// killRoutes are the same for a tenant and for the platform.
func killRoutes() map[string]handler {
	return map[string]handler{
		"GET /status":           (*visit).status,
		"GET /kills":            (*visit).kills,
		"POST /kills":           (*visit).kill,
		"POST /kills/preview":   (*visit).previewKill,
		"GET /kills/{id}":       (*visit).receipt,
		"POST /kills/{id}/lift": (*visit).lift,
	}
}

func with(routes, more map[string]handler) map[string]handler {
	maps.Copy(routes, more)
	return routes
}

func tenantRoutes() map[string]handler {
	return with(killRoutes(), map[string]handler{
		"GET /":              (*visit).overview,
		"GET /api/{path...}": (*visit).relay,
		"POST /drill":        (*visit).drill,

		"GET /sessions":                 (*visit).sessions,
		"GET /sessions/{id}":            (*visit).timeline,
		"GET /sessions/{id}/events":     (*visit).laterEvents,
		"GET /sessions/{id}/processes":  (*visit).processes,
		"GET /sessions/{id}/resources":  (*visit).resources,
		"GET /sessions/{id}/terminal":   (*visit).terminal,
		"GET /sessions/{id}/files":      (*visit).files,
		"POST /sessions/{id}/artifacts": (*visit).keepArtifact,
		"GET /sessions/{id}/artifacts":  (*visit).artifacts,
		"POST /artifacts/{id}/delete":   (*visit).eraseArtifact,
		"GET /sessions/{id}/recordings": (*visit).recordings,
		"GET /sessions/{id}/controls":   (*visit).controls,
		"POST /sessions/{id}/repin":     (*visit).repin,
		"POST /sessions/{id}/narrow":    (*visit).narrow,
		"POST /sessions/{id}/extend":    (*visit).extend,
		"POST /sessions/{id}/end":       (*visit).endSession,
		"POST /sessions/end":            (*visit).endByLabel,

		"GET /sessions/{id}/commands":                   (*visit).commands,
		"POST /sessions/{id}/commands":                  (*visit).startCommand,
		"GET /sessions/{id}/commands/{process}":         (*visit).command,
		"GET /sessions/{id}/commands/{process}/state":   (*visit).commandState,
		"POST /sessions/{id}/commands/{process}/stdin":  (*visit).writeStdin,
		"POST /sessions/{id}/commands/{process}/signal": (*visit).signal,
		"GET /sessions/{id}/code":                       (*visit).cells,
		"POST /sessions/{id}/code":                      (*visit).runCell,
		"POST /sessions/{id}/contexts":                  (*visit).createContext,
		"POST /sessions/{id}/contexts/interrupt":        (*visit).interruptContext,
		"POST /sessions/{id}/contexts/restart":          (*visit).restartContext,
		"POST /sessions/{id}/contexts/delete":           (*visit).deleteContext,
		"POST /sessions/{id}/files":                     (*visit).uploadFile,
		"POST /sessions/{id}/files/mkdir":               (*visit).makeDirectory,
		"POST /sessions/{id}/files/move":                (*visit).moveFile,
		"POST /sessions/{id}/files/remove":              (*visit).removeFile,

		"POST /tasks":                            (*visit).createTask,
		"POST /tasks/{id}/tokens":                (*visit).mintToken,
		"GET /tasks":                             (*visit).tasks,
		"GET /tasks/{id}":                        (*visit).task,
		"POST /tasks/{id}/end":                   (*visit).endTask,
		"POST /tasks/{id}/tokens/{token}/delete": (*visit).revokeToken,

		"GET /sessions/new":             (*visit).newSession,
		"POST /sessions":                (*visit).startSession,
		"GET /sessions/{id}/state":      (*visit).state,
		"POST /sessions/{id}/pause":     (*visit).pause,
		"POST /sessions/{id}/resume":    (*visit).resume,
		"POST /sessions/{id}/rollback":  (*visit).rollback,
		"POST /sessions/{id}/fork":      (*visit).fork,
		"POST /sessions/{id}/snapshots": (*visit).takeSnapshot,
		"POST /sessions/{id}/volumes":   (*visit).saveVolumes,
		"GET /sessions/{id}/links":      (*visit).links,
		"POST /sessions/{id}/links":     (*visit).createLink,
		"POST /links/{id}/delete":       (*visit).closeLink,

		"GET /templates":                (*visit).templates,
		"GET /templates/{id}":           (*visit).template,
		"POST /templates/{id}/prefetch": (*visit).prefetch,
		"POST /templates/{id}/delete":   (*visit).deleteTemplate,
		"GET /builds":                   (*visit).builds,
		"GET /builds/new":               (*visit).newBuild,
		"POST /builds":                  (*visit).startBuild,
		"GET /builds/{id}":              (*visit).build,
		"GET /builds/{id}/log":          (*visit).laterLog,
		"POST /builds/{id}/cancel":      (*visit).cancelBuild,
		"GET /snapshots":                (*visit).snapshots,
		"GET /snapshots/{id}":           (*visit).snapshot,
		"POST /snapshots/{id}/delete":   (*visit).deleteSnapshot,
		"GET /volumes":                  (*visit).volumes,
		"POST /volumes":                 (*visit).createVolume,
		"POST /volumes/{id}/delete":     (*visit).deleteVolume,

		"GET /approvals":            (*visit).approvals,
		"GET /approvals/{id}":       (*visit).approval,
		"GET /approvals/{id}/state": (*visit).approvalState,
		"POST /approvals/{id}":      (*visit).decide,

		"GET /policies":                  (*visit).policies,
		"GET /policies/{name}":           (*visit).editor,
		"GET /policies/{name}/revisions": (*visit).revisions,
		"POST /policies/{name}/delete":   (*visit).deletePolicy,
		"POST /ceiling":                  (*visit).saveCeiling,
		"GET /editor":                    (*visit).editor,
		"POST /editor/save":              (*visit).savePolicy,
		"POST /editor/lint":              (*visit).lint,
		"POST /editor/test":              (*visit).tryRequest,
		"POST /editor/backtest":          (*visit).backtest,

		"GET /evidence":         (*visit).evidence,
		"POST /evidence/verify": (*visit).verify,
		"GET /evidence/keys":    (*visit).signingKeys,
		"POST /evidence/keys":   (*visit).rotateSigningKey,
		"GET /evidence/{index}": (*visit).record,
		"GET /findings":         (*visit).findings,
		"POST /findings/{id}":   (*visit).acknowledge,

		"GET /retention":             (*visit).retention,
		"POST /retention":            (*visit).setRetention,
		"POST /holds":                (*visit).placeHold,
		"POST /holds/{id}/delete":    (*visit).releaseHold,
		"GET /webhooks":              (*visit).webhooks,
		"POST /webhooks":             (*visit).createWebhook,
		"POST /webhooks/{id}/delete": (*visit).deleteWebhook,

		"GET /assurance":                         (*visit).assurance,
		"POST /assurance/runs":                   (*visit).startRun,
		"GET /assurance/runs/{id}":               (*visit).run,
		"POST /assurance/runs/{id}/cancel":       (*visit).cancelRun,
		"GET /assurance/claims":                  (*visit).claims,
		"POST /assurance/claims":                 (*visit).saveClaim,
		"POST /assurance/claims/{name}/delete":   (*visit).deleteClaim,
		"GET /assurance/exceptions":              (*visit).exceptions,
		"POST /assurance/exceptions":             (*visit).requestException,
		"POST /assurance/exceptions/{id}/delete": (*visit).removeException,

		"GET /secrets":                (*visit).secrets,
		"POST /secrets":               (*visit).putSecret,
		"POST /secrets/{name}/delete": (*visit).revokeSecret,
		"GET /accounts":               (*visit).accounts,
		"POST /accounts":              (*visit).createAccount,
		"GET /accounts/{id}":          (*visit).account,
		"POST /accounts/{id}":         (*visit).changeAccount,
		"POST /accounts/{id}/delete":  (*visit).deleteAccount,
		"POST /accounts/{id}/keys":    (*visit).createKey,
		"POST /keys/{id}/rotate":      (*visit).rotateKey,
		"POST /keys/{id}/delete":      (*visit).revokeKey,

		"GET /members":                  (*visit).members,
		"POST /members/{id}":            (*visit).changeMember,
		"POST /members/{id}/delete":     (*visit).removeMember,
		"POST /invitations":             (*visit).invite,
		"POST /invitations/{id}/delete": (*visit).revokeInvitation,
		"GET /issuers":                  (*visit).issuers,
		"POST /issuers":                 (*visit).putIssuer,
		"POST /issuers/{id}/delete":     (*visit).deleteIssuer,
		"GET /usage":                    (*visit).usage,
		"POST /quotas":                  (*visit).setQuota,
	})
}

func platformRoutes() map[string]handler {
	return with(killRoutes(), map[string]handler{
		"GET /":                         (*visit).allTenants,
		"POST /tenants":                 (*visit).createTenant,
		"GET /tenants/{id}":             (*visit).oneTenant,
		"POST /tenants/{id}":            (*visit).changeTenant,
		"POST /tenants/{id}/ceiling":    (*visit).limitTenant,
		"POST /tenants/{id}/delete":     (*visit).deleteTenant,
		"GET /workers":                  (*visit).workers,
		"POST /workers/{id}":            (*visit).changeWorker,
		"POST /workers/{id}/delete":     (*visit).revokeWorker,
		"POST /pools":                   (*visit).putPool,
		"POST /pools/{id}/delete":       (*visit).deletePool,
		"POST /join-tokens":             (*visit).createJoinToken,
		"POST /join-tokens/{id}/delete": (*visit).revokeJoinToken,
	})
}
