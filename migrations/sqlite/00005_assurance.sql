-- +goose Up
ALTER TABLE tasks ADD COLUMN run_id TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN run_part TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN run_id TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN run_part TEXT NOT NULL DEFAULT '';
CREATE INDEX tasks_by_run ON tasks (tenant_id, run_id) WHERE run_id <> '';
CREATE INDEX sessions_by_run ON sessions (tenant_id, run_id) WHERE run_id <> '';
ALTER TABLE approvals ADD COLUMN drill BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE findings ADD COLUMN drill BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE kills ADD COLUMN drill BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE workers ADD COLUMN setup TEXT NOT NULL DEFAULT '{}';

CREATE TABLE claims (
    tenant_id  TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT NOT NULL,
    name       TEXT NOT NULL,
    policy     TEXT NOT NULL,
    template   TEXT NOT NULL,
    owner      TEXT NOT NULL,
    digest     TEXT NOT NULL,
    source     TEXT NOT NULL,
    saved_by   TEXT NOT NULL,
    saved_at   DATETIME NOT NULL,
    due_at     DATETIME,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name)
);
CREATE INDEX claims_due ON claims (due_at) WHERE due_at IS NOT NULL;

-- summary is what a release gate reads. A run is open until all that it made is gone.
CREATE TABLE runs (
    tenant_id     TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id            TEXT NOT NULL,
    policy        TEXT NOT NULL,
    policy_digest TEXT NOT NULL,
    claim_digest  TEXT NOT NULL,
    template      TEXT NOT NULL,
    conclusive    BOOLEAN NOT NULL,
    likeness      TEXT NOT NULL,
    running       BOOLEAN NOT NULL,
    is_open       BOOLEAN NOT NULL,
    summary       TEXT NOT NULL,
    probes        TEXT,
    statement     BLOB,
    seen_at       DATETIME NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX runs_by_policy ON runs (tenant_id, policy_digest) WHERE conclusive;
CREATE INDEX runs_open ON runs (seen_at) WHERE is_open;

CREATE TABLE exceptions (
    tenant_id   TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id          TEXT NOT NULL,
    policy      TEXT NOT NULL,
    terms       TEXT NOT NULL,
    approval_id TEXT NOT NULL,
    asked_by    TEXT NOT NULL,
    created_at  DATETIME NOT NULL,
    expires_at  DATETIME NOT NULL,
    approved_at DATETIME,
    removed_at  DATETIME,
    PRIMARY KEY (tenant_id, id)
);
