ALTER TABLE profiles ADD COLUMN agent TEXT NOT NULL DEFAULT '';
ALTER TABLE profiles ADD COLUMN parent TEXT NOT NULL DEFAULT '';

ALTER TABLE runs ADD COLUMN estimated_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN usd REAL NOT NULL DEFAULT 0;

CREATE TABLE terms (
    session TEXT PRIMARY KEY,
    terms   TEXT NOT NULL -- JSON
) STRICT;

-- What each of a session's descendants has used so far.
CREATE TABLE charges (
    session  TEXT NOT NULL,
    payer    TEXT NOT NULL,
    total    TEXT NOT NULL, -- JSON
    PRIMARY KEY (session, payer)
) STRICT, WITHOUT ROWID;

-- The body is the whole errand. It comes last, so that a filter on the other columns never reads it.
CREATE TABLE errands (
    id         TEXT PRIMARY KEY,
    session    TEXT NOT NULL,
    seq        INTEGER NOT NULL, -- from 1
    kind       TEXT NOT NULL,
    stage      TEXT NOT NULL,
    queue      TEXT NOT NULL,
    webhook    TEXT NOT NULL,
    created_at INTEGER NOT NULL, -- Unix nanoseconds
    body       TEXT NOT NULL     -- JSON
) STRICT;

CREATE UNIQUE INDEX errands_in_order ON errands (session, seq);
CREATE INDEX errands_by_session ON errands (session, stage, kind, seq, webhook);
CREATE INDEX errands_by_queue ON errands (queue, stage, kind, created_at);
CREATE INDEX errands_by_stage ON errands (stage, kind, created_at);
