version: "2"

run:
  build-tags: [shipped, record]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/bulkhead-sandbox/bulkhead]

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nilerr, nolintlint, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    errcheck:
      exclude-functions:
        - (*github.com/coder/websocket.Conn).CloseNow
    nolintlint:
      require-explanation: true
      require-specific: true
    # The layers of docs/architecture.md. A package imports only those below it.
    depguard:
      rules:
        gorm:
          files: ["!**/store/*.go"]
          deny:
            - {pkg: gorm.io, desc: only store may hold a GORM handle}
        outside-the-server:
          files: ["**/workers/**", "**/guest/**", "**/wire/**", "**/sdk/**"]
          deny:
            - &server {pkg: github.com/bulkhead-sandbox/bulkhead/server, desc: a higher layer}
            - &ui {pkg: github.com/bulkhead-sandbox/bulkhead/ui, desc: a higher layer}
            - &assurance {pkg: github.com/bulkhead-sandbox/bulkhead/assurance, desc: a higher layer}
            - &audit {pkg: github.com/bulkhead-sandbox/bulkhead/audit, desc: a higher layer}
            - &builds {pkg: github.com/bulkhead-sandbox/bulkhead/builds, desc: a higher layer}
            - &templates {pkg: github.com/bulkhead-sandbox/bulkhead/templates, desc: a higher layer}
            - &sessions {pkg: github.com/bulkhead-sandbox/bulkhead/sessions, desc: a higher layer}
            - &approvals {pkg: github.com/bulkhead-sandbox/bulkhead/approvals, desc: a higher layer}
            - &scheduler {pkg: github.com/bulkhead-sandbox/bulkhead/scheduler, desc: a higher layer}
            - &tenants {pkg: github.com/bulkhead-sandbox/bulkhead/tenants, desc: a higher layer}
            - &evidence {pkg: github.com/bulkhead-sandbox/bulkhead/evidence, desc: a higher layer}
            - {pkg: github.com/bulkhead-sandbox/bulkhead/store, desc: only the server has a database}
            - {pkg: github.com/bulkhead-sandbox/bulkhead/migrations, desc: only the server has a database}
        only-through-wire:
          files: ["**/server/**", "**/ui/**", "**/assurance/**", "**/audit/**", "**/evidence/**", "**/builds/**", "**/sessions/**", "**/templates/**", "**/approvals/**", "**/scheduler/**", "**/tenants/**", "**/store/**", "**/guest/**", "**/wire/**", "**/sdk/**"]
          deny:
            - {pkg: github.com/bulkhead-sandbox/bulkhead/workers, desc: workers are reached through wire}
        guest:
          files: ["!**/cmd/bulkhead-guest/**", "!**/e2e/hostile/**"]
          deny:
            - {pkg: github.com/bulkhead-sandbox/bulkhead/guest, desc: the guest agent is reached through wire}
        small-guest:
          files: ["**/guest/**", "**/wire/*.go"]
          deny:
            - {pkg: github.com/bulkhead-sandbox/bulkhead/policy, desc: every sandbox would pay for it; see wire/judged}
        policy:
          files: ["**/policy/**"]
          deny:
            - {pkg: github.com/bulkhead-sandbox/bulkhead, desc: policy is pure}
        ui:
          files: ["**/ui/**"]
          # The console is a front door too.
          list-mode: lax
          allow: [github.com/bulkhead-sandbox/bulkhead/server/door]
          deny: [*server]
        assurance:
          files: ["**/assurance/**"]
          deny: [*server, *ui]
        audit:
          files: ["**/audit/**"]
          deny: [*server, *ui, *assurance]
        builds:
          files: ["**/builds/**"]
          deny: [*server, *ui, *assurance, *audit]
        sessions:
          files: ["**/sessions/**"]
          deny: [*server, *ui, *assurance, *audit, *builds]
        templates:
          files: ["**/templates/**"]
          deny: [*server, *ui, *assurance, *audit, *builds, *sessions]
        approvals:
          files: ["**/approvals/**"]
          deny: [*server, *ui, *assurance, *audit, *builds, *sessions, *templates]
        scheduler:
          files: ["**/scheduler/**"]
          deny: [*server, *ui, *assurance, *audit, *builds, *sessions, *templates, *approvals]
        tenants:
          files: ["**/tenants/**"]
          deny: [*server, *ui, *assurance, *audit, *builds, *sessions, *templates, *approvals, *scheduler]
        evidence:
          files: ["**/evidence/**"]
          deny: [*server, *ui, *assurance, *audit, *builds, *sessions, *templates, *approvals, *scheduler, *tenants]
        store:
          files: ["**/store/**"]
          deny: [*server, *ui, *assurance, *audit, *builds, *sessions, *templates, *approvals, *scheduler, *tenants, *evidence]
