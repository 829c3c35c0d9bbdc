CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    name TEXT UNIQUE,
    -- The whole record, as JSON.
    record TEXT NOT NULL
) STRICT;

CREATE TABLE commands (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, position)
) STRICT;
