-- A job's whole state, as JSON. It is NULL for a job of which `schedule` and `cursor` say everything.
ALTER TABLE jobs RENAME COLUMN memory TO state;
