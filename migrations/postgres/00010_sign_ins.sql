-- +goose Up
ALTER TABLE sign_ins ADD COLUMN person_id TEXT COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX sign_ins_by_person ON sign_ins (person_id);
