package text

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNothingHidesInVisibleText(t *testing.T) {
	const hiding = "é日\u202e\x1b\ufe0f\U000e0100\u3164\u2800\u034f"
	assert.Equal(t, `é日\u202e\x1b\ufe0f\U000e0100\u3164\u2800\u034f\n`, Visible(hiding+"\n"))
	assert.Equal(t, Visible(hiding)+"\n", VisibleLines(hiding+"\n"))
	assert.Equal(t, `"\ufe0f\udb40\udd00"`, string(VisibleJSON([]byte("\"\ufe0f\U000e0100\""))))
}

func TestNestsBeyond(t *testing.T) {
	for source, want := range map[string]bool{`[[1], [2], {}]`: false, `[{"a": []}]`: true, `["[[", "\"[["]`: false, `["\\", [[`: true} {
		assert.Equal(t, want, NestsBeyond([]byte(source), 2), source)
	}
}
