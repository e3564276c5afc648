package policy

import "slices"

var modelKeys = []string{"models", "enable", "record_text"}

// enableFiles is a path and no feature of a call.
const enableFiles = "files"

func anthropicRules(given presetOptions) []Rule {
	return modelRules(given.model, "api.anthropic.com", "/v1/messages", "/v1/messages/count_tokens")
}

func openAIRules(given presetOptions) []Rule {
	return modelRules(given.model, "api.openai.com", "/v1/chat/completions", "/v1/embeddings", "/v1/responses", "/v1/responses/compact", "/v1/responses/input_tokens")
}

func modelRules(model Model, host string, paths ...string) []Rule {
	rules := []Rule{presetRule("/calls", host, "POST", paths...), presetRule("/models", host, "GET", "/v1/models", "/v1/models/*")}
	if i := slices.Index(model.Features, enableFiles); i >= 0 {
		model.Features = slices.Concat(model.Features[:i], model.Features[i+1:])
		rules = append(rules, presetRule("/files", host, "DELETE GET POST", "/v1/files", "/v1/files/**"))
	}
	if model.Names == nil {
		model.Names = []string{"*"}
	}
	rules[0].Model = &model
	return rules
}
