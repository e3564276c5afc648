package audit

import (
	"fmt"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// noticesAtOnce keeps a message within Slack's 50 blocks.
const noticesAtOnce = 20

func slackMessage(blocks any) map[string]any {
	return map[string]any{"text": "Bulkhead needs your attention", "blocks": blocks, "unfurl_links": false, "unfurl_media": false}
}

// defang leaves no link in a workload's text, which the chat's servers or a reader would follow.
var defang = strings.NewReplacer("://", "[:]//", "<", "‹", ">", "›")

// slackBlocks puts all that a workload wrote in plain text, where it can mention nobody.
func slackBlocks(record sdk.Record) []any {
	section := func(kind, content string) any {
		return map[string]any{"type": "section", "text": map[string]any{"type": kind, "text": content}}
	}
	plain := func(lines ...string) any {
		for i, line := range lines {
			lines[i] = defang.Replace(text.Clip(text.Visible(line), 700))
		}
		return section("plain_text", strings.Join(lines, "\n"))
	}
	a := render.Detail[sdk.Approval](record)
	if record.Type != "approval.request" || a.ID == "" {
		return []any{plain(record.Type + " " + record.Summary)}
	}
	lines := []string{"Approval needed: " + a.Action.Summary, fmt.Sprintf("Gate %s, for %s. Purpose: %q", a.Gates[0].Rule, a.OwnerName, a.Purpose)}
	if a.Action.AgentWords != "" {
		lines = append(lines, fmt.Sprintf("In the agent's own words: %q", a.Action.AgentWords))
	}
	return []any{plain(lines...), section("mrkdwn", fmt.Sprintf("<%s|Review %s>", a.URL, a.ID))}
}
