package templates

import (
	_ "embed"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var (
	//go:embed shipped/code-interpreter.Dockerfile
	codeInterpreter string
	//go:embed shipped/browser.Dockerfile
	browser string

	shippedNames = []string{sdk.TemplateBase, sdk.TemplateCodeInterpreter, sdk.TemplateBrowser}
)

// Chromium keeps roots of its own, so it is given the gateway's. Its own sandbox needs
// namespaces that a workload may not make, and gVisor takes its place.
var startBrowser = fmt.Sprintf(`certutil -A -d "sql:$HOME/.pki/nssdb" -n bulkhead -t C,, -i "$NODE_EXTRA_CA_CERTS" && `+
	`exec chromium-headless-shell --no-sandbox --disable-gpu --disable-quic --disable-background-networking --remote-debugging-port=%d about:blank`, sdk.BrowserPort)

// Shipped returns the recipe of a template that comes with Bulkhead. That of base is empty, since every worker has it.
func Shipped(name string) (recipe sdk.BuildRequest, shipped bool) {
	switch recipe.Template = name; name {
	case sdk.TemplateBase:
		return recipe, true
	case sdk.TemplateCodeInterpreter:
		recipe.Dockerfile, recipe.MemoryMiB = codeInterpreter, 1024
	case sdk.TemplateBrowser:
		recipe.Dockerfile, recipe.TemplateDefaults = browser, sdk.TemplateDefaults{
			MemoryMiB: 1536, Processes: 1024, StartCommand: startBrowser,
			ReadyCommand: fmt.Sprintf("curl -fsS -o /dev/null http://127.0.0.1:%d/json/version", sdk.BrowserPort),
		}
	default:
		return recipe, false
	}
	recipe.Allow = []string{"apt"}
	return recipe, true
}
