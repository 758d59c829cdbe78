ALTER TABLE runs ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;

ALTER TABLE profiles ADD COLUMN model_source TEXT NOT NULL DEFAULT '';

ALTER TABLE profiles ADD COLUMN context TEXT NOT NULL DEFAULT '';

ALTER TABLE drafts ADD COLUMN unreviewed INTEGER NOT NULL DEFAULT 0;

CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL -- JSON
) STRICT;

CREATE INDEX sessions_by_age ON sessions (created_at, session);
CREATE INDEX sessions_by_update ON sessions (updated_at, session);
CREATE INDEX profiles_by_parent ON profiles (parent) WHERE parent != '';
CREATE INDEX batches_by_age ON runs (created_at, id) WHERE row = 0 AND summary ->> 'batch';

ALTER TABLE sessions ADD COLUMN pruned INTEGER NOT NULL DEFAULT 0;

-- When each blob was last put. It is apart from the blob, as changing a row writes all of it.
CREATE TABLE blob_puts (
    session TEXT NOT NULL,
    hash    TEXT NOT NULL,
    at      INTEGER NOT NULL, -- Unix nanoseconds
    PRIMARY KEY (session, hash)
) STRICT, WITHOUT ROWID;
