-- When a blob was last put or a letter last came, for a name with a session or without. It tells an
-- upload that is under way from one that was abandoned.
CREATE TABLE touches (
    session TEXT PRIMARY KEY,
    at      INTEGER NOT NULL -- Unix nanoseconds
) STRICT, WITHOUT ROWID;

INSERT INTO touches (session, at)
SELECT session, unixepoch() * 1000000000
FROM (SELECT session FROM blobs UNION SELECT session FROM letter_keys EXCEPT SELECT session FROM sessions);
