package policy

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

type schema = map[string]any

// Schema returns the JSON Schema of a policy, for editors. Parse checks more.
func Schema() []byte {
	text, flag := schema{"type": "string", "minLength": 1}, schema{"type": "boolean"}
	word := schema{"type": "string", "pattern": wordPattern.String()}
	host := schema{"type": "string", "pattern": `^(\*|(\*\.)?[^\s/:*@]+)$`}
	port := schema{"type": "integer", "minimum": 1, "maximum": 65535}
	upTo := func(most int) schema { return schema{"type": "integer", "minimum": 1, "maximum": most} }
	approval := closed(schema{
		"groups":          about("Approvers must be in one of these. Default: any", oneOrMore(word)),
		"quorum":          about("Distinct people. Default: 1", upTo(maxQuorum)),
		"owner":           about("Whether the task's owner counts. Default: only in the development tier", flag),
		"timeout_seconds": about("No answer by then is a denial. Default: 600", upTo(maxTimeout)),
		"wait_seconds":    about("How long the gateway keeps a client waiting. Default: 45", upTo(maxTimeout)),
	})
	properties := schema{
		"approval":        approval,
		"name":            about("Shown in decisions. Default: made from the content", text),
		"effect":          about("Deny beats allow, in any order", schema{"enum": []string{Allow, Deny}}),
		"hosts":           about(`Names, "*.name" for those below one, or "*"`, oneOrMore(host)),
		"ports":           about("Default: the scheme's own in an allow rule, otherwise any", oneOrMore(port)),
		"schemes":         about("Default: https in an allow rule, otherwise any", oneOrMore(schema{"enum": []string{schemeHTTPS, schemeHTTP}})),
		"protocol":        about("tcp and tls are not inspected. Default: http", schema{"enum": channels}),
		"methods":         about("Default: any", oneOrMore(schema{"type": "string", "pattern": "^[A-Za-z-]+$"})),
		"paths":           about("* is part of a segment, ** any number of them. Default: any", oneOrMore(schema{"type": "string", "pattern": "^/"})),
		"encoded_slashes": about("Accept %2F as part of a segment", flag),
		"query": about("Keys that must be there, each with one of these values", schema{
			"type": "object", "minProperties": 1, "additionalProperties": oneOrMore(schema{"type": []string{"string", "number", "boolean"}}),
		}),
		"mcp":         about("Calls of these MCP tools, and these JSON-RPC methods", closed(schema{"methods": oneOrMore(text), "tools": oneOrMore(text)})),
		"when":        about("A condition in CEL. An error denies", schema{"type": "string", "maxLength": maxCondition}),
		"marks":       about("Stick to the task once such a request is forwarded", oneOrMore(word)),
		"preset":      schema{"enum": presetNames()},
		"repos":       about("For git-read and the GitHub presets: owner/name or owner/*", oneOrMore(text)),
		"branches":    about("For github-contributor. Default: agent/${task.id}/*", oneOrMore(text)),
		"models":      about("For a model preset: names, where * is any text. Default: any", oneOrMore(text)),
		"enable":      about("For a model preset: files, and features such as web_search", oneOrMore(text)),
		"record_text": about("Keep prompts and replies in the evidence", flag),
		"git": about("Changes to refs, by a push or through GitHub's API", closed(schema{
			"repos": oneOrMore(text), "refs": about("Branches, or full names. They can hold *, ${task.id} and ${task.customer}", oneOrMore(text)),
			"actions": about("Default: write in an allow rule, otherwise both", oneOrMore(schema{"enum": gitActions})),
		})),
		"graphql": about("Top fields of GraphQL operations", closed(schema{
			"queries": oneOrMore(text), "mutations": oneOrMore(text), "subscriptions": oneOrMore(text),
			"arguments": about("Paths such as input.title, each with one of these values", schema{"type": "object", "minProperties": 1, "additionalProperties": oneOrMore(text)}),
		})),
		"model": about("Calls to language models", closed(schema{
			"names": oneOrMore(text), "features": about("What the provider may do beyond inference", oneOrMore(text)), "record_text": flag,
		})),
	}
	pick := func(keys []string, needsHost bool, required ...string) schema {
		picked := schema{}
		for _, key := range keys {
			if picked[key] = properties[key]; picked[key] == nil {
				picked[key] = properties[key+"s"]
			}
		}
		s := closed(picked, required...)
		if needsHost {
			s["oneOf"] = []schema{{"required": []string{"host"}}, {"required": []string{"hosts"}}}
		}
		return s
	}
	budgets := schema{}
	for _, key := range budgetKeys {
		budgets[key] = schema{"type": "integer", "minimum": 1, "maximum": maxAmount}
	}
	secret := closed(schema{"name": word, "env": schema{"type": "string", "pattern": envPattern.String()}}, "name")
	ports := schema{"anyOf": []schema{port, {"type": "string", "pattern": `^[0-9]+ ?(- ?[0-9]+)?$`}}}
	document := closed(schema{
		"$schema":  text,
		"version":  schema{"const": 1},
		"tier":     about("A ceiling on what the policy may grant", schema{"enum": Tiers}),
		"mode":     about("audit forwards what would be denied", schema{"enum": []string{ModeEnforce, ModeAudit}}),
		"purposes": about("A task must have one of these. Default: any", oneOrMore(text)),
		"sandbox":  closed(schema{"root": flag, "writable": oneOrMore(schema{"type": "string", "pattern": "^/."})}),
		"secrets":  list(schema{"anyOf": []schema{word, secret}}),
		"images": closed(schema{
			"registries": about("Hosts, each with any start of a path. Default: any", oneOrMore(text)),
			"keys":       about("cosign public keys, of which one must have signed an image", oneOrMore(text)),
		}),
		"volumes": about("Those that can be attached. A name can end in *", list(schema{"anyOf": []schema{text, closed(schema{"name": text, "read_only": flag}, "name")}})),
		"ports":   about("Those in the sandbox that can be reached from outside", list(schema{"anyOf": []schema{ports, closed(schema{"port": ports, "public": flag}, "port")}})),
		"rules": list(schema{
			"if": schema{"required": []string{"preset"}}, "then": pick(presetKeys, false), "else": pick(ruleKeys, true, "effect"),
		}),
		"gates": about("Hold what a rule allows until a person approves", list(pick(gateKeys, true))),
		"steps": about("Hold steps of the control plane until a person approves", list(closed(schema{
			"name": text, "step": schema{"enum": stepKinds}, "approval": approval,
			"match": about("Text in a command, where * is any; or the tiers of a start. Default: all", oneOrMore(text)),
		}, "step"))),
		"kill": about("Kill without waiting for a person", list(closed(schema{
			"after": about("Findings, or the least severity", oneOrMore(schema{"enum": slices.Concat(severities, Detections)})),
			"mode":  schema{"enum": []string{KillQuarantine, KillDestroy}}, "scope": schema{"enum": []string{KillSession, KillTask}},
		}, "after"))),
		"assurance": about("Start sessions only under a passing, current report", closed(schema{
			"required": schema{"type": "boolean"}, "max_age_days": schema{"type": "integer", "minimum": 1, "maximum": maxReportDays},
			"tiers": about("In a ceiling. Default: both", oneOrMore(schema{"enum": assuredTiers})),
		}, "required")),
		"budgets": about("For each task. Default: unbounded", closed(budgets)),
	}, "version", "tier")
	document["$schema"], document["title"] = "https://json-schema.org/draft/2020-12/schema", "Bulkhead policy"
	var out bytes.Buffer
	_ = json.Indent(&out, encode(document), "", "  ") // fails only on invalid JSON
	return append(out.Bytes(), '\n')
}

func about(description string, s schema) schema {
	s = maps.Clone(s)
	s["description"] = description
	return s
}

func closed(properties schema, required ...string) schema {
	s := schema{"type": "object", "properties": properties, "additionalProperties": false}
	if len(required) > 0 {
		s["required"] = required
	}
	return s
}

func list(item schema) schema { return schema{"type": []string{"array", "null"}, "items": item} }

func oneOrMore(item schema) schema {
	return schema{"anyOf": []schema{item, {"type": "array", "items": item, "minItems": 1}}}
}
