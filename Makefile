VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X github.com/bulkhead-sandbox/bulkhead/internal/version.Version=$(VERSION)
BUILD   := CGO_ENABLED=0 go build -trimpath -buildvcs=false
# Only what starts sandboxes runs as root.
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := -exec "$(SUDO) env 'PATH=$$PATH:/usr/sbin:/sbin'"

.PHONY: run build programs test test-faults test-shipped faults lint loadtest bench soak openapi pages clean
.NOTPARALLEL:

run: build
	$(SUDO) bin/bulkhead dev $(ARGS)

build:
	@scripts/prerequisites.sh build
	@$(MAKE) --no-print-directory programs
	@scripts/gvisor.sh
	@scripts/base-image.sh

programs:
	@echo '==> Building bulkhead, the guest agent and the shim'
	@$(BUILD) -ldflags '$(LDFLAGS)' -o bin/bulkhead ./cmd/bulkhead
	@$(BUILD) -ldflags '-s -w' -o bin/runtime/ ./cmd/bulkhead-guest
	@$(BUILD) -ldflags '-s -w' -tags no_grpc -o bin/runtime/ github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2

test: build lint
	go test -race $$(go list ./... | grep -v -e /e2e -e /fleet)
	go test -count=1 ./loadtest/fleet
	scripts/e2e.sh
	go test -count=1 $(AS_ROOT) ./e2e/deploy
	@$(MAKE) --no-print-directory faults

test-faults: build
	@scripts/prerequisites.sh test
	@$(MAKE) --no-print-directory faults

# Builds the templates that install Chromium and pandas, which takes too long for every run.
test-shipped: build
	@scripts/prerequisites.sh test
	scripts/debian-mirror.sh
	go test -count=1 -timeout 30m -tags shipped -run Shipped $(AS_ROOT) ./e2e

faults:
	go test -count=1 -timeout 15m $(AS_ROOT) ./e2e/faults

lint:
	@scripts/prerequisites.sh test
	scripts/lint.sh

loadtest:
	@$(BUILD) -o bin/loadtest ./loadtest
	@mkdir -p loadtest/out

bench: build loadtest
	@scripts/prerequisites.sh test
	go test ./tenants -run NONE -bench Authenticate
	$(SUDO) env "PATH=$$PATH" bin/loadtest bench -out loadtest/out/bench.json $(ARGS)

soak: build loadtest
	$(SUDO) env "PATH=$$PATH" bin/loadtest soak -out loadtest/out/soak $(ARGS)

# Rewrites docs/openapi.json, and what the SDKs take from it, after a change to the API.
openapi:
	go test ./server -run TestOpenAPIIsCommitted -update
	@scripts/prerequisites.sh test
	scripts/python-sdk.sh
	node sdk/typescript/scripts/generate.js

# Rewrites the console's generated Go after a change to a template.
pages:
	scripts/pages.sh

clean:
	rm -rf bin loadtest/out
