-- +goose Up
ALTER TABLE tasks ADD COLUMN policy TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN policy_revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN marks TEXT;
ALTER TABLE sessions ADD COLUMN policy_revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN tier TEXT NOT NULL DEFAULT 'development';
ALTER TABLE sessions ADD COLUMN audit_mode BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN secrets TEXT;
ALTER TABLE sessions ADD COLUMN narrowings BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN rules_wanted BIGINT NOT NULL DEFAULT 1;
ALTER TABLE sessions ADD COLUMN rules_applied BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN spent_requests BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN spent_bytes BIGINT NOT NULL DEFAULT 0;

-- Policies, ceilings and narrowings. Only is_current ever changes, and no row is deleted.
CREATE TABLE revisions (
    tenant_id  TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT NOT NULL,
    name       TEXT NOT NULL,
    number     BIGINT NOT NULL,
    is_limit   BOOLEAN NOT NULL,
    is_current BOOLEAN NOT NULL,
    digest     TEXT NOT NULL,
    tier       TEXT NOT NULL,
    source     TEXT NOT NULL,
    canonical  TEXT NOT NULL,
    created_by TEXT NOT NULL,
    created_at DATETIME NOT NULL,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name, number)
);

-- A revoked secret keeps its row, so that its placeholder is still known.
CREATE TABLE secrets (
    tenant_id    TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id           TEXT NOT NULL,
    name         TEXT NOT NULL,
    kind         TEXT NOT NULL,
    settings     TEXT NOT NULL,
    placeholder  TEXT NOT NULL,
    sealed_value BLOB,
    version      BIGINT NOT NULL,
    updated_at   DATETIME NOT NULL,
    revoked_at   DATETIME,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name)
);

CREATE TABLE authorities (
    tenant_id           TEXT PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    root                BLOB NOT NULL,
    sealed_root_key     BLOB NOT NULL,
    sealed_identity_key BLOB NOT NULL
);
