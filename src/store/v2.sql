-- A job's whole state, as JSON. It is NULL for a job of which `schedule` and `cursor` say everything.
ALTER TABLE jobs RENAME COLUMN memory TO state;

-- Webhook and mail alerts that have yet to be delivered.
CREATE TABLE alerts (
    key   TEXT PRIMARY KEY,
    alert TEXT NOT NULL                      -- JSON
);
