-- +goose Up
ALTER TABLE tasks ADD COLUMN platform BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN platform BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN image_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN base TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN run_as TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN startup TEXT;
ALTER TABLE sessions ADD COLUMN volumes TEXT;
ALTER TABLE sessions ADD COLUMN restore_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN restored TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN on_idle TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN wakes BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN pausing_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN pausing_until TIMESTAMPTZ;
ALTER TABLE sessions ADD COLUMN pause_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN paused_at TIMESTAMPTZ;
ALTER TABLE sessions ADD COLUMN keep_until TIMESTAMPTZ;
ALTER TABLE sessions ADD COLUMN resumed_at TIMESTAMPTZ;
ALTER TABLE sessions ADD COLUMN ran_millis BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN failure TEXT;
CREATE INDEX sessions_pausing ON sessions (pausing_until) WHERE pausing_until IS NOT NULL;
CREATE INDEX sessions_paused ON sessions (tenant_id, id) WHERE paused_at IS NOT NULL AND ended_at IS NULL;
CREATE INDEX sessions_by_image ON sessions (tenant_id, image_id) WHERE image_id <> '' AND ended_at IS NULL;
CREATE INDEX sessions_restoring ON sessions (tenant_id, restore_id) WHERE restore_id <> '' AND ended_at IS NULL;

-- What counts against max_state_bytes, under the ID of what takes the room.
CREATE TABLE charges (
    tenant_id   TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id          TEXT COLLATE "C" NOT NULL,
    task_id     TEXT COLLATE "C" NOT NULL,
    identity_id TEXT COLLATE "C" NOT NULL,
    customer    TEXT NOT NULL,
    bytes       BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

-- The base images that the blob store has, or with no stored_at is to get.
CREATE TABLE bases (
    digest    TEXT COLLATE "C" PRIMARY KEY,
    stored_at TIMESTAMPTZ,
    tried_at  TIMESTAMPTZ NOT NULL
);

CREATE TABLE images (
    tenant_id  TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT COLLATE "C" NOT NULL,
    parent_id  TEXT COLLATE "C" NOT NULL,
    digest     TEXT NOT NULL,
    base       TEXT NOT NULL,
    layers     TEXT,
    config     TEXT NOT NULL,
    lineage    TEXT NOT NULL,
    blob_ids   TEXT,
    keep_until TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX images_by_parent ON images (tenant_id, parent_id);
CREATE INDEX images_due ON images (keep_until);

CREATE TABLE holdings (
    tenant_id  TEXT COLLATE "C" NOT NULL,
    image_id   TEXT COLLATE "C" NOT NULL,
    worker_id  TEXT COLLATE "C" NOT NULL,
    granted_at TIMESTAMPTZ NOT NULL,
    fetched    BOOLEAN NOT NULL,
    PRIMARY KEY (tenant_id, image_id, worker_id),
    FOREIGN KEY (tenant_id, image_id) REFERENCES images ON DELETE CASCADE
);

CREATE TABLE templates (
    tenant_id  TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT COLLATE "C" NOT NULL,
    name       TEXT NOT NULL,
    image_id   TEXT COLLATE "C" NOT NULL,
    source     TEXT NOT NULL,
    defaults   TEXT NOT NULL,
    build_id   TEXT NOT NULL,
    updated_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name)
);
CREATE INDEX templates_by_image ON templates (tenant_id, image_id);

CREATE TABLE uploads (
    tenant_id  TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    digest     TEXT COLLATE "C" NOT NULL,
    blob_id    TEXT COLLATE "C" NOT NULL,
    expires_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, digest)
);
CREATE INDEX uploads_due ON uploads (expires_at);

CREATE TABLE builds (
    tenant_id   TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id          TEXT COLLATE "C" NOT NULL,
    template    TEXT NOT NULL,
    owner_id    TEXT NOT NULL,
    state       TEXT NOT NULL,
    error       TEXT NOT NULL,
    image       TEXT NOT NULL,
    created_at  TIMESTAMPTZ NOT NULL,
    seen_at     TIMESTAMPTZ NOT NULL,
    finished_at TIMESTAMPTZ,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX builds_by_template ON builds (tenant_id, template, id);
CREATE INDEX builds_by_age ON builds (state, seen_at);

CREATE TABLE build_logs (
    tenant_id TEXT COLLATE "C" NOT NULL,
    build_id  TEXT COLLATE "C" NOT NULL,
    number    BIGINT NOT NULL,
    sealed    BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, build_id, number),
    FOREIGN KEY (tenant_id, build_id) REFERENCES builds ON DELETE CASCADE
);

CREATE TABLE snapshots (
    tenant_id   TEXT COLLATE "C" NOT NULL,
    id          TEXT COLLATE "C" NOT NULL,
    session_id  TEXT COLLATE "C" NOT NULL,
    task_id     TEXT COLLATE "C" NOT NULL,
    name        TEXT NOT NULL,
    listed      BOOLEAN NOT NULL,
    image_id    TEXT COLLATE "C" NOT NULL,
    facts       TEXT NOT NULL,
    parts       TEXT NOT NULL,
    names       TEXT,
    processes   TEXT,
    created_at  TIMESTAMPTZ NOT NULL,
    expires_at  TIMESTAMPTZ,
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, session_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE UNIQUE INDEX snapshots_by_name ON snapshots (tenant_id, name) WHERE name <> '';
CREATE INDEX snapshots_by_session ON snapshots (tenant_id, session_id);
CREATE INDEX snapshots_by_image ON snapshots (tenant_id, image_id);
CREATE INDEX snapshots_due ON snapshots (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE volumes (
    tenant_id  TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id         TEXT COLLATE "C" NOT NULL,
    name       TEXT NOT NULL,
    size_mib   BIGINT NOT NULL,
    customer   TEXT NOT NULL,
    marks      TEXT,
    red_team   BOOLEAN NOT NULL,
    content    TEXT NOT NULL,
    writer_id  TEXT COLLATE "C" NOT NULL,
    created_at TIMESTAMPTZ NOT NULL,
    saved_at   TIMESTAMPTZ,
    saved_last BOOLEAN NOT NULL,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, name)
);

CREATE TABLE links (
    tenant_id   TEXT COLLATE "C" NOT NULL,
    id          TEXT COLLATE "C" NOT NULL,
    session_id  TEXT COLLATE "C" NOT NULL,
    port        BIGINT NOT NULL,
    public      BOOLEAN NOT NULL,
    host_hash   TEXT COLLATE "C" NOT NULL UNIQUE,
    token_hash  TEXT NOT NULL,
    actor       TEXT NOT NULL,
    created_at  TIMESTAMPTZ NOT NULL,
    expires_at  TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, session_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE INDEX links_by_session ON links (tenant_id, session_id);
CREATE INDEX links_due ON links (expires_at);

CALL isolate('charges');
CALL isolate('images');
CALL isolate('holdings');
CALL isolate('templates');
CALL isolate('uploads');
CALL isolate('builds');
CALL isolate('build_logs');
CALL isolate('snapshots');
CALL isolate('volumes');
CALL isolate('links');
