-- +goose Up
ALTER TABLE processes ADD COLUMN context_id TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN at_timeout TEXT;
ALTER TABLE sessions ADD COLUMN sealed_headers BLOB;

-- What E2B's API remembers and the services do not. One with a session_id lasts as long as that session.
CREATE TABLE e2b_notes (
    tenant_id  TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    kind       TEXT NOT NULL,
    id         TEXT NOT NULL,
    session_id TEXT NOT NULL,
    sealed     BLOB NOT NULL,
    expires_at DATETIME,
    PRIMARY KEY (tenant_id, kind, id)
);
CREATE INDEX e2b_notes_by_session ON e2b_notes (kind, session_id);
