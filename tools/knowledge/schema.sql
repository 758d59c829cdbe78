-- The same bytes are indexed once, however many files have them.
CREATE TABLE files (path TEXT PRIMARY KEY, digest TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX files_by_digest ON files (digest);

CREATE TABLE records (
    number   INTEGER PRIMARY KEY,
    digest   TEXT NOT NULL,
    id       TEXT NOT NULL,
    qtype    TEXT NOT NULL,
    question TEXT NOT NULL,
    answer   TEXT NOT NULL
) STRICT;
CREATE INDEX records_by_digest ON records (digest);

-- Two tables, not two columns: FTS5 would measure a question by the length of its answer.
CREATE VIRTUAL TABLE questions USING fts5 (terms, content='', contentless_delete=1, tokenize='porter ascii');
CREATE VIRTUAL TABLE answers USING fts5 (terms, content='', contentless_delete=1, tokenize='porter ascii');
