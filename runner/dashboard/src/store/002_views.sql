-- How many of a cell's jobs ended in an error before they could be judged.
ALTER TABLE cells ADD COLUMN errors INTEGER NOT NULL DEFAULT 0;

-- What a run's page shows, as JSON, without the details of its jobs.
CREATE TABLE views (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    is_incomplete INTEGER NOT NULL,
    -- Last, so that a listing does not read it.
    view BLOB NOT NULL
) STRICT;

-- What a job's page shows, as JSON.
CREATE TABLE jobs (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    detail BLOB NOT NULL,
    PRIMARY KEY (run, number)
) STRICT;
