-- +goose Up
CREATE TABLE pools (
    name         TEXT PRIMARY KEY,
    tiers        TEXT NOT NULL,
    labels       TEXT,
    dedicated_to TEXT NOT NULL
);

CREATE TABLE join_tokens (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    pool       TEXT NOT NULL REFERENCES pools ON DELETE CASCADE,
    uses_left  INTEGER NOT NULL,
    created_by TEXT NOT NULL,
    expires_at DATETIME NOT NULL
);

ALTER TABLE workers ADD COLUMN state TEXT NOT NULL DEFAULT 'active';
ALTER TABLE workers ADD COLUMN drain_at DATETIME;
ALTER TABLE workers ADD COLUMN red_team BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE workers ADD COLUMN build TEXT NOT NULL DEFAULT '';
ALTER TABLE workers ADD COLUMN control_via TEXT NOT NULL DEFAULT '';
ALTER TABLE workers ADD COLUMN data_via TEXT NOT NULL DEFAULT '';
CREATE INDEX workers_by_room ON workers ((reserved_memory_mib - max_memory_mib));

ALTER TABLE tasks ADD COLUMN pin_to TEXT;
ALTER TABLE tasks ADD COLUMN ending BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE tasks SET ending = TRUE WHERE ended_at IS NOT NULL AND id IN (SELECT task_id FROM sessions WHERE ended_at IS NULL);
CREATE INDEX tasks_ending ON tasks (id) WHERE ending;
CREATE INDEX sessions_unmetered ON sessions (metered_until) WHERE ended_at IS NULL;
ALTER TABLE sessions ADD COLUMN need TEXT;
ALTER TABLE sessions ADD COLUMN pool TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN waiting_for TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN last_report_in BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sessions ADD COLUMN admitted_at DATETIME;
UPDATE sessions SET admitted_at = created_at, pool = 'default';
CREATE INDEX sessions_by_admission ON sessions (tenant_id, admitted_at);
CREATE INDEX sessions_doomed ON sessions (id) WHERE doomed AND ended_at IS NULL;

-- A session has an entry from when it is queued until it runs or ends.
CREATE TABLE queue_entries (
    tenant_id     TEXT NOT NULL,
    session_id    TEXT NOT NULL,
    line          TEXT NOT NULL,
    start_holds   TEXT NOT NULL,
    sealed_env    BLOB,
    claimed_until DATETIME,
    PRIMARY KEY (tenant_id, session_id),
    FOREIGN KEY (tenant_id, session_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE INDEX queue_by_line ON queue_entries (tenant_id, line, session_id) WHERE claimed_until IS NULL;
