-- +goose Up
ALTER TABLE members ADD COLUMN approver_groups TEXT;
ALTER TABLE workers ADD COLUMN pool TEXT NOT NULL DEFAULT 'default';
ALTER TABLE workers ADD COLUMN image TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN image TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN quarantined_at DATETIME;
ALTER TABLE sessions ADD COLUMN doomed BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN unconfirmed BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN offline BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE findings ADD COLUMN unjudged BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX findings_unjudged ON findings (tenant_id) WHERE unjudged;

CREATE TABLE approvals (
    tenant_id     TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id            TEXT NOT NULL,
    kind          TEXT NOT NULL,
    state         TEXT NOT NULL,
    digest        TEXT NOT NULL,
    scope_digest  TEXT NOT NULL,
    basis         TEXT NOT NULL,
    session_id    TEXT NOT NULL,
    task_id       TEXT NOT NULL,
    identity_id   TEXT NOT NULL,
    customer      TEXT NOT NULL,
    purpose       TEXT NOT NULL,
    asker_id      TEXT NOT NULL,
    gates         TEXT NOT NULL,
    votes         TEXT,
    sealed_action BLOB NOT NULL,
    sealed_detail BLOB,
    sealed_body   BLOB,
    owner_name    TEXT NOT NULL,
    held_bytes    BIGINT NOT NULL,
    asks          BIGINT NOT NULL,
    releases      BIGINT NOT NULL,
    message       TEXT NOT NULL,
    result        TEXT NOT NULL,
    created_at    DATETIME NOT NULL,
    expires_at    DATETIME NOT NULL,
    closed_at     DATETIME,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX approvals_by_task ON approvals (tenant_id, task_id, id);
CREATE INDEX approvals_open ON approvals (tenant_id, id) WHERE closed_at IS NULL;

-- An operator's kill has no tenant. It leaves a row in kills for each tenant that it reaches.
CREATE TABLE platform_kills (
    id         TEXT PRIMARY KEY,
    scope      TEXT NOT NULL,
    target     TEXT NOT NULL,
    mode       TEXT NOT NULL,
    reason     TEXT NOT NULL,
    actor      TEXT NOT NULL,
    created_at DATETIME NOT NULL,
    latched    BOOLEAN NOT NULL,
    lift       TEXT,
    spread     BOOLEAN NOT NULL
);

CREATE TABLE kills (
    tenant_id  TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT NOT NULL,
    scope      TEXT NOT NULL,
    target     TEXT NOT NULL,
    mode       TEXT NOT NULL,
    reason     TEXT NOT NULL,
    actor      TEXT NOT NULL,
    created_at DATETIME NOT NULL,
    latched    BOOLEAN NOT NULL,
    lift       TEXT,
    parent_id  TEXT NOT NULL,
    tokens     BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX kills_latched ON kills (tenant_id, scope, target) WHERE latched;
CREATE INDEX kills_by_parent ON kills (parent_id);

-- A receipt's lines. Each time is when the worker's confirmation arrived.
CREATE TABLE kill_hits (
    tenant_id    TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    kill_id      TEXT NOT NULL,
    session_id   TEXT NOT NULL,
    worker_id    TEXT NOT NULL,
    revision     BIGINT NOT NULL,
    doomed       BOOLEAN NOT NULL,
    cut_at       DATETIME,
    frozen_at    DATETIME,
    destroyed_at DATETIME,
    PRIMARY KEY (tenant_id, kill_id, session_id)
);
CREATE INDEX kill_hits_by_session ON kill_hits (tenant_id, session_id);

-- A break-glass sign-in is minted with no database at hand. Its row is made at its first use.
CREATE TABLE break_glasses (
    id         TEXT PRIMARY KEY,
    ended      BOOLEAN NOT NULL,
    expires_at DATETIME NOT NULL
);
