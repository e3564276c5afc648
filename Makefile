VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X github.com/bulkhead-sandbox/bulkhead/internal/version.Version=$(VERSION)
BIN     := $(or $(BULKHEAD_BIN),bin)
# An older Go than go.mod's toolchain has known faults in what faces the sandbox, so that one is fetched.
export GOTOOLCHAIN := auto
BUILD   := CGO_ENABLED=0 go build -trimpath -buildvcs=false
# Only what starts sandboxes runs as root.
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := -exec "$(SUDO) env 'PATH=$$PATH:/usr/sbin:/sbin'"
# These run on one goroutine, where the race detector would only make them six times slower.
PROPERTIES := TestWhatDiffCallsSafe|TestNoGateMarkOrNarrowing|TestShortcutsDoNot

.PHONY: run build programs dist test test-faults test-shipped test-install test-vm faults fuzz lint loadtest bench soak openapi release-record pages clean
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
	@$(BUILD) -ldflags '$(LDFLAGS)' -o $(BIN)/bulkhead ./cmd/bulkhead
	@$(BUILD) -ldflags '-s -w' -o $(BIN)/runtime/ ./cmd/bulkhead-guest
	@$(BUILD) -ldflags '-s -w' -tags no_grpc -o $(BIN)/runtime/ github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2

dist:
	scripts/dist.sh $(ARCH)

test: build lint
	go test -race -skip '$(PROPERTIES)' $$(go list ./... | grep -v -e /e2e -e /fleet)
	go test -run '$(PROPERTIES)' ./policy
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

# A new user's first minutes on a bare Debian, from the package and from a clone.
test-install:
	scripts/dist.sh $$(go env GOHOSTARCH)
	scripts/test-install.sh

# The package under cgroup v2 and systemd.
test-vm:
	scripts/dist.sh amd64
	scripts/test-vm.sh

faults:
	go test -count=1 -timeout 15m $(AS_ROOT) ./e2e/faults

lint:
	@scripts/prerequisites.sh test
	scripts/lint.sh

fuzz:
	scripts/fuzz.sh $(ARGS)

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

# Records what this version offers and stores, for every later one to be tested against.
release-record: build
	@test -n '$(NAME)' || { echo 'give the release a name, as in NAME=1.2' >&2; exit 1; }
	go test -count=1 ./compat -record '$(NAME)'
	go test -count=1 -tags record -run RecordARelease $(AS_ROOT) ./e2e -release '$(NAME)'

# Rewrites the console's generated Go after a change to a template.
pages:
	scripts/pages.sh

clean:
	rm -rf bin dist loadtest/out
