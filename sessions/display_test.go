package sessions

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestResultsCountAgainstTheTenantUntilTheyAreSent(t *testing.T) {
	box := &sandbox{session: &session{}, service: &Service{}}
	line := []byte(`{"result":{"text":"` + strings.Repeat("<", 8<<20-100) + "\"}}\n")
	shown := func(d *display) string {
		event, _ := d.add(box, line)
		return event.Type
	}
	var first, second display
	assert.Equal(t, []string{sdk.EventResult, sdk.EventGap}, []string{shown(&first), shown(&second)})
	first.settle()
	assert.Equal(t, sdk.EventResult, shown(&second))
}
