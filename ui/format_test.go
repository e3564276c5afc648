package ui

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIndentingKeepsEveryKeyAndStaysSmall(t *testing.T) {
	assert.Equal(t, "{\n  \"a\": 1e999,\n  \"a\": 2\n}", indented([]byte(`{"a":1e999,"a":2}`)))
	deep := strings.Repeat(`["]",`, 500) + "0" + strings.Repeat("]", 500)
	assert.Equal(t, deep, indented([]byte(deep)))
}

func TestFiguresAreGrouped(t *testing.T) {
	assert.Equal(t, []string{"-123", "-1,234.5", "1,000,000"}, []string{figure(-123), figure(-1234.5), figure(1_000_000)})
}
