-- The snapshots before each session's latest. Package retain says how they are kept.
CREATE TABLE earlier_snapshots (
    session  TEXT NOT NULL,
    seq      INTEGER NOT NULL,
    snapshot TEXT NOT NULL, -- JSON
    PRIMARY KEY (session, seq)
) STRICT;

-- What is listed of them.
CREATE TABLE shelves (
    session TEXT PRIMARY KEY,
    shelf   TEXT NOT NULL -- JSON
) STRICT;

-- A row for each blob that was staged. It is apart from the blob, as changing a row writes all of it.
CREATE TABLE blob_marks (
    session TEXT NOT NULL,
    hash    TEXT NOT NULL,
    mark    INTEGER NOT NULL DEFAULT 0, -- the seq of an earlier snapshot that needs it
    PRIMARY KEY (session, hash)
) STRICT, WITHOUT ROWID;

CREATE INDEX blob_marks_by_mark ON blob_marks (session, mark);

INSERT INTO blob_marks (session, hash) SELECT session, hash FROM blobs WHERE staged;
