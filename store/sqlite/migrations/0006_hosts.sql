CREATE TABLE leases (
    host  TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    room  INTEGER NOT NULL,
    until INTEGER NOT NULL -- Unix nanoseconds
) STRICT, WITHOUT ROWID;

CREATE TABLE identity (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    id   TEXT NOT NULL
) STRICT;
