-- The same contents are indexed once, however many files have them.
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
-- They are given terms with spaces between, which the ascii tokenizer leaves as they are.
CREATE VIRTUAL TABLE questions USING fts5 (terms, content='', tokenize='ascii');
CREATE VIRTUAL TABLE answers USING fts5 (terms, content='', tokenize='ascii');
-- With a larger buffer than 1 MiB, indexing writes fewer pieces and spends less time merging them.
INSERT INTO answers (answers, rank) VALUES ('hashsize', 16777216);

-- How many questions and answers have each term. FTS5 would have to count them at each search.
CREATE TABLE terms (term TEXT PRIMARY KEY, questions INTEGER NOT NULL, answers INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- How many records there are, and how many terms all their questions and answers have.
CREATE TABLE totals (records INTEGER NOT NULL, questions INTEGER NOT NULL, answers INTEGER NOT NULL) STRICT;
INSERT INTO totals VALUES (0, 0, 0);
