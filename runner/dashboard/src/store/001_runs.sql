-- Times are milliseconds since the Unix epoch.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE people (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    email TEXT NOT NULL UNIQUE,
    signed_in_at INTEGER
) STRICT;

-- Sign-in links, browser sessions and CLI tokens. Each has 256 random bits, so a plain hash hides it.
CREATE TABLE secrets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sha256 BLOB NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    label TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at INTEGER NOT NULL,
    uploader TEXT NOT NULL,
    title TEXT NOT NULL,
    revision TEXT NOT NULL,
    passed INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    jobs_passed INTEGER NOT NULL,
    -- Last, so that a listing does not read it.
    upload BLOB NOT NULL
) STRICT;
CREATE INDEX runs_by_time ON runs (created_at);

-- One scenario's results with one harness in one run.
CREATE TABLE cells (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    created_at INTEGER NOT NULL,
    target TEXT NOT NULL,
    dyno TEXT NOT NULL,
    scenario TEXT NOT NULL,
    name TEXT NOT NULL,
    harness TEXT NOT NULL,
    passed INTEGER NOT NULL,
    total INTEGER NOT NULL
) STRICT;
CREATE INDEX cells_by_scenario ON cells (target, dyno, scenario, created_at, run);
CREATE INDEX cells_by_run ON cells (run);
