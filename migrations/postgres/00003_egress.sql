-- +goose Up
SELECT set_config('bulkhead.tenant', '*', true);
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
    tenant_id  TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT COLLATE "C" NOT NULL,
    name       TEXT NOT NULL,
    number     BIGINT NOT NULL,
    is_limit   BOOLEAN NOT NULL,
    is_current BOOLEAN NOT NULL,
    digest     TEXT NOT NULL,
    tier       TEXT NOT NULL,
    source     TEXT NOT NULL,
    canonical  TEXT NOT NULL,
    created_by TEXT COLLATE "C" NOT NULL,
    created_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name, number)
);

-- A revoked secret keeps its row, so that its placeholder is still known.
CREATE TABLE secrets (
    tenant_id    TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id           TEXT COLLATE "C" NOT NULL,
    name         TEXT NOT NULL,
    kind         TEXT NOT NULL,
    settings     TEXT NOT NULL,
    placeholder  TEXT NOT NULL,
    sealed_value BYTEA,
    version      BIGINT NOT NULL,
    updated_at   TIMESTAMPTZ NOT NULL,
    revoked_at   TIMESTAMPTZ,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name)
);

CREATE TABLE authorities (
    tenant_id           TEXT COLLATE "C" PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    root                BYTEA NOT NULL,
    sealed_root_key     BYTEA NOT NULL,
    sealed_identity_key BYTEA NOT NULL
);

CALL isolate('revisions');
CALL isolate('secrets');
CALL isolate('authorities');
