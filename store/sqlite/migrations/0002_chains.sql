CREATE TABLE templates (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE chains (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL -- JSON
) STRICT;

-- What is listed, counted and handed out of a run (row 0) or of a batch's row. Nothing large belongs
-- here. The status, the owner and the times stand over those in the body.
CREATE TABLE runs (
    id                  TEXT NOT NULL,
    row                 INTEGER NOT NULL,
    status              TEXT NOT NULL,
    owner               TEXT NOT NULL,
    priority            INTEGER NOT NULL,
    requests            INTEGER NOT NULL,
    unreported_requests INTEGER NOT NULL,
    input_tokens        INTEGER NOT NULL,
    output_tokens       INTEGER NOT NULL,
    cached_tokens       INTEGER NOT NULL,
    reasoning_tokens    INTEGER NOT NULL,
    created_at          INTEGER NOT NULL, -- Unix nanoseconds
    updated_at          INTEGER NOT NULL,
    summary             TEXT,             -- JSON, in row 0
    PRIMARY KEY (id, row)
) STRICT, WITHOUT ROWID;

CREATE INDEX runs_by_age ON runs (created_at, id) WHERE row = 0;
CREATE INDEX runs_by_status ON runs (status, priority DESC, created_at, id) WHERE row = 0;
CREATE INDEX pending_rows ON runs (id, row) WHERE status IN ('', 'pending');
CREATE INDEX running_rows ON runs (id, owner, row) WHERE status = 'running';

CREATE TABLE run_bodies (
    id   TEXT NOT NULL,
    row  INTEGER NOT NULL,
    body TEXT NOT NULL, -- JSON
    PRIMARY KEY (id, row)
) STRICT;
