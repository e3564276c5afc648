-- +goose Up
SELECT set_config('bulkhead.tenant', '*', true);
ALTER TABLE sessions ADD COLUMN purpose TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN shipped BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN kept_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN sealed BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE sessions SET sealed = ended_at IS NOT NULL,
    purpose = (SELECT purpose FROM tasks WHERE tasks.tenant_id = sessions.tenant_id AND tasks.id = sessions.task_id);
CREATE INDEX sessions_unsealed ON sessions (ended_at) WHERE NOT sealed;
ALTER TABLE processes ADD COLUMN reported BOOLEAN NOT NULL DEFAULT FALSE;

-- One row a tenant. Whoever changes the tree, a hold or a signing key locks it.
CREATE TABLE logs (
    tenant_id         TEXT COLLATE "C" PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    size              BIGINT NOT NULL,
    sealed_frontier   BYTEA,
    logged            BIGINT NOT NULL,
    retention_seconds BIGINT NOT NULL,
    swept             BIGINT NOT NULL
);

-- Records that are committed and wait for their place in the tree.
CREATE TABLE pending_batches (
    tenant_id TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id        TEXT COLLATE "C" NOT NULL,
    drafts    BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

-- leaf is what the tree hashes. The columns before it repeat parts of it, for
-- search; times are in microseconds.
CREATE TABLE records (
    tenant_id   TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    position    BIGINT NOT NULL,
    logged      BIGINT NOT NULL,
    happened    BIGINT NOT NULL,
    type        TEXT NOT NULL,
    source      TEXT NOT NULL,
    outcome     TEXT NOT NULL,
    session_id  TEXT COLLATE "C" NOT NULL,
    task_id     TEXT COLLATE "C" NOT NULL,
    actor_id    TEXT COLLATE "C" NOT NULL,
    destination TEXT NOT NULL,
    secret      TEXT NOT NULL,
    policy      TEXT NOT NULL,
    blob_id     TEXT COLLATE "C" NOT NULL,
    leaf        BYTEA NOT NULL,
    payload     BYTEA,
    content     BYTEA,
    PRIMARY KEY (tenant_id, position)
);
CREATE INDEX records_by_session ON records (tenant_id, session_id, position) WHERE session_id <> '';
CREATE INDEX records_by_task ON records (tenant_id, task_id, position) WHERE task_id <> '';
CREATE INDEX records_by_destination ON records (tenant_id, destination, position) WHERE destination <> '';
CREATE INDEX records_by_secret ON records (tenant_id, secret, position) WHERE secret <> '';
CREATE INDEX records_denied ON records (tenant_id, outcome, position) WHERE outcome = 'denied';
CREATE INDEX records_erasing ON records (tenant_id, type, position) WHERE type = 'evidence.erase';

CREATE TABLE tree_tiles (
    tenant_id TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    number    BIGINT NOT NULL,
    hashes    BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, number)
);

-- How many records each session and each task has.
CREATE TABLE tallies (
    tenant_id    TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id           TEXT COLLATE "C" NOT NULL,
    records      BIGINT NOT NULL,
    sealed_count BYTEA,
    image        TEXT NOT NULL,
    policy       TEXT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX tallies_by_image ON tallies (tenant_id, image) WHERE image <> '';
CREATE INDEX tallies_by_policy ON tallies (tenant_id, policy) WHERE policy <> '';

CREATE TABLE signing_keys (
    tenant_id     TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id            TEXT COLLATE "C" NOT NULL,
    verifier      TEXT NOT NULL,
    sealed_signer BYTEA,
    handover      TEXT NOT NULL,
    created_at    TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

-- A blob has a drop_at until a record names it, and again once it is erased.
CREATE TABLE blobs (
    tenant_id TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id        TEXT COLLATE "C" NOT NULL,
    position  BIGINT,
    drop_at   TIMESTAMPTZ,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX blobs_to_drop ON blobs (drop_at) WHERE drop_at IS NOT NULL;

CREATE TABLE artifacts (
    tenant_id   TEXT COLLATE "C" NOT NULL,
    id          TEXT COLLATE "C" NOT NULL,
    session_id  TEXT COLLATE "C" NOT NULL,
    task_id     TEXT COLLATE "C" NOT NULL,
    identity_id TEXT COLLATE "C" NOT NULL,
    customer    TEXT NOT NULL,
    name        TEXT NOT NULL,
    digest      TEXT NOT NULL,
    size        BIGINT NOT NULL,
    blob_id     TEXT COLLATE "C" NOT NULL,
    created_at  TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, blob_id) REFERENCES blobs ON DELETE CASCADE
);
CREATE INDEX artifacts_by_session ON artifacts (tenant_id, session_id, id);
CREATE INDEX artifacts_by_digest ON artifacts (tenant_id, digest);
CREATE INDEX artifacts_by_blob ON artifacts (tenant_id, blob_id);

CREATE TABLE holds (
    tenant_id  TEXT COLLATE "C" NOT NULL REFERENCES tenants,
    id         TEXT COLLATE "C" NOT NULL,
    session_id TEXT COLLATE "C" NOT NULL,
    task_id    TEXT COLLATE "C" NOT NULL,
    reason     TEXT NOT NULL,
    created_by TEXT COLLATE "C" NOT NULL,
    created_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

CREATE TABLE findings (
    tenant_id       TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id              TEXT COLLATE "C" NOT NULL,
    subject         TEXT NOT NULL,
    session_id      TEXT COLLATE "C" NOT NULL,
    task_id         TEXT COLLATE "C" NOT NULL,
    rule            TEXT NOT NULL,
    severity        TEXT NOT NULL,
    technique       TEXT NOT NULL,
    title           TEXT NOT NULL,
    count           BIGINT NOT NULL,
    first_index     BIGINT NOT NULL,
    last_index      BIGINT NOT NULL,
    created_at      TIMESTAMPTZ NOT NULL,
    acknowledged_at TIMESTAMPTZ,
    acknowledged_by TEXT COLLATE "C" NOT NULL,
    note            TEXT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX findings_by_subject ON findings (tenant_id, subject, rule);

CREATE TABLE webhooks (
    tenant_id     TEXT COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id            TEXT COLLATE "C" NOT NULL,
    settings      TEXT NOT NULL,
    sealed_secret BYTEA NOT NULL,
    delivered     BIGINT NOT NULL,
    sending       BIGINT NOT NULL,
    failures      BIGINT NOT NULL,
    last_error    TEXT NOT NULL,
    due_at        TIMESTAMPTZ NOT NULL,
    created_at    TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

CALL isolate('logs');
CALL isolate('pending_batches');
CALL isolate('records');
CALL isolate('tree_tiles');
CALL isolate('tallies');
CALL isolate('signing_keys');
CALL isolate('blobs');
CALL isolate('artifacts');
CALL isolate('holds');
CALL isolate('findings');
CALL isolate('webhooks');
