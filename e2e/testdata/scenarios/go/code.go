package main

import (
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func code(f fixtures) seen {
	run := func(language, code string) *sdk.CodeResult {
		return must(f.client.RunCode(ctx, f.id, sdk.CodeRequest{Language: language, Code: code}))
	}
	first, second, third := run(sdk.LanguagePython, "x = 6 * 7; print(x)"), run(sdk.LanguagePython, "x + 1"), run(sdk.LanguagePython, "1 / 0")
	return seen{
		"stdout": first.Stdout, "text": second.Text(), "error": third.Exception.Name, "counted": third.ExecutionCount - first.ExecutionCount,
		"javascript": run(sdk.LanguageJavaScript, "console.log(6 * 7)").Stdout,
	}
}

func codeContexts(f fixtures) seen {
	id := must(f.client.CreateContext(ctx, f.id, sdk.ContextRequest{Language: sdk.LanguagePython})).ID
	run := func(code string) *sdk.CodeResult {
		return must(f.client.RunCode(ctx, f.id, sdk.CodeRequest{ContextID: id, Code: code}))
	}
	isListed := func() bool {
		return slices.ContainsFunc(must(sdk.Collect(f.client.ListContexts(ctx, f.id))), func(c sdk.CodeContext) bool { return c.ID == id })
	}
	run("y = 5")
	value := run("y").Text()
	check(f.client.RestartContext(ctx, f.id, id))
	afterRestart, before := run("y").Exception.Name, isListed()
	check(f.client.DeleteContext(ctx, f.id, id))
	return seen{"text": value, "after_restart": afterRestart, "listed": []bool{before, isListed()}}
}

func codeResume(f fixtures) seen {
	var stdout []byte
	var texts []string
	stream := must(f.proxied.StreamCode(ctx, f.id, sdk.CodeRequest{Code: `print("naïve → done"); 6 * 7`}))
	must(stream.Follow(ctx, func(event sdk.Event) error {
		if event.Type == sdk.EventStdout {
			stdout = append(stdout, event.Data...)
		} else if event.Result != nil {
			texts = append(texts, event.Result.Text)
		}
		return nil
	}))
	return seen{"stdout": string(stdout), "texts": texts}
}
