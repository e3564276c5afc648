#!/usr/bin/env bash
# Runs every static check.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

cd "$ROOT"
linter=$(go_tool github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0)
go mod tidy -diff
scripts/pages.sh --check
go vet ./...
# Only the SDK runs elsewhere.
for system in darwin windows; do GOOS=$system go build ./sdk; done
"$linter" run ./... ./e2e/testdata/scenarios/go
shellcheck --external-sources scripts/*.sh images/base/*.sh guest/kernels/*.sh deploy/compose/*.sh deploy/debian/p* e2e/deploy/testdata/*.sh e2e/machines/*.sh e2e/testdata/manual.sh examples/*/run examples/*/install examples/lib/*.sh .ci/run
scripts/python-sdk.sh --check
bin/tools/ruff check
bin/tools/ruff format --check
bin/tools/python -m mypy
tools=e2e/testdata/oidc
$tools/node_modules/.bin/eslint --config $tools/eslint.config.js --max-warnings 0 $tools e2e/testdata/clients guest/kernels ui/assets deploy/compose/oidc
$tools/node_modules/.bin/tsc --noEmit --strict --allowJs --target es2023 --module es2022 --moduleDetection force ui/assets/*.js
typescript=sdk/typescript
node $typescript/scripts/generate.js --check
$typescript/node_modules/.bin/eslint --config $typescript/eslint.config.js --max-warnings 0 $typescript e2e/testdata/scenarios/typescript examples/openai-agents
$typescript/node_modules/.bin/tsc --noEmit --project $typescript
$typescript/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --target es2023 --module node16 \
  --types node --typeRoots $typescript/node_modules/@types guest/kernels/javascript.cjs
