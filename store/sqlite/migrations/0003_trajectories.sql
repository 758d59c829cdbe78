-- The runs of ReAct loops.
CREATE TABLE trajectories (
    id   TEXT PRIMARY KEY,
    body TEXT NOT NULL -- JSON
) STRICT;
