-- Every table is keyed by the session's name. There are no foreign keys, as an inbox and a blob
-- need no session.

-- Each commit rewrites this row, so nothing large belongs in it.
CREATE TABLE sessions (
    session    TEXT PRIMARY KEY,
    id         TEXT NOT NULL,
    owner      TEXT NOT NULL,
    head       INTEGER NOT NULL DEFAULT 0,
    kernel     TEXT NOT NULL DEFAULT '',
    state      TEXT NOT NULL,    -- JSON
    usage      TEXT NOT NULL,    -- JSON
    created_at INTEGER NOT NULL, -- Unix nanoseconds
    updated_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE profiles (
    session   TEXT PRIMARY KEY,
    sandboxed INTEGER NOT NULL,
    model     TEXT NOT NULL,
    system    TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    session TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    event   TEXT NOT NULL, -- JSON
    PRIMARY KEY (session, seq)
) STRICT;

-- An operation made the events in (after, after + events].
CREATE TABLE operations (
    session TEXT NOT NULL,
    op      TEXT NOT NULL,
    after   INTEGER NOT NULL,
    events  INTEGER NOT NULL,
    PRIMARY KEY (session, op)
) STRICT, WITHOUT ROWID;

CREATE TABLE drafts (
    session TEXT PRIMARY KEY,
    id      TEXT NOT NULL,
    request TEXT NOT NULL -- JSON
) STRICT, WITHOUT ROWID;

CREATE TABLE chunks (
    session TEXT NOT NULL,
    seq     INTEGER NOT NULL, -- from 1
    kind    TEXT NOT NULL,
    call    INTEGER NOT NULL,
    text    TEXT NOT NULL,
    PRIMARY KEY (session, seq)
) STRICT, WITHOUT ROWID;

-- Unread letters. Reading one deletes it, so its seq must never be handed out again.
CREATE TABLE letters (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    key     TEXT NOT NULL,
    letter  TEXT NOT NULL -- JSON
) STRICT;

CREATE INDEX letters_by_session ON letters (session, seq);

-- The key of every letter that an inbox has held.
CREATE TABLE letter_keys (
    session TEXT NOT NULL,
    key     TEXT NOT NULL,
    PRIMARY KEY (session, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE executions (
    session TEXT NOT NULL,
    id      TEXT NOT NULL,
    kernel  TEXT NOT NULL,
    notes   TEXT NOT NULL, -- JSON
    PRIMARY KEY (session, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE calls (
    session   TEXT NOT NULL,
    execution TEXT NOT NULL,
    seq       INTEGER NOT NULL,
    method    TEXT NOT NULL,
    args      BLOB,
    reply     BLOB,
    PRIMARY KEY (session, execution, seq)
) STRICT;

CREATE TABLE blobs (
    session TEXT NOT NULL,
    hash    TEXT NOT NULL,
    staged  INTEGER NOT NULL, -- 1 if it lasts only while the snapshot needs it
    data    BLOB,
    PRIMARY KEY (session, hash)
) STRICT;

CREATE TABLE snapshots (
    session  TEXT PRIMARY KEY,
    snapshot TEXT NOT NULL -- JSON
) STRICT;
