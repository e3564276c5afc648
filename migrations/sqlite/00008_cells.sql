-- +goose Up
ALTER TABLE processes ADD COLUMN context_id TEXT NOT NULL DEFAULT '';
