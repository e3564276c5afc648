#!/usr/bin/env bash
# Runs every static check.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

cd "$ROOT"
linter=$(go_tool github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0)
go mod tidy -diff
go vet ./...
"$linter" run ./...
shellcheck --external-sources scripts/*.sh images/base/*.sh examples/*/run .ci/run
(cd e2e/testdata/oidc && node_modules/.bin/eslint --max-warnings 0 .)
