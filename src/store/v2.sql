-- A job's whole state, as JSON. It is NULL for a job of which `schedule` and `cursor` say everything.
ALTER TABLE jobs RENAME COLUMN memory TO state;

-- The start of an attempt's window, and as JSON its parameters and the runs that started it.
ALTER TABLE history ADD COLUMN last_success_due INTEGER;
ALTER TABLE history ADD COLUMN details TEXT;

-- Webhook and mail alerts that have yet to be delivered.
CREATE TABLE alerts (
    key   TEXT PRIMARY KEY,
    alert TEXT NOT NULL                      -- JSON
);
