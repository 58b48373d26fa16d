-- The length of an attempt's output, once `max_output` has deleted it.
ALTER TABLE taskpool_history ADD COLUMN pruned_bytes bigint;

ALTER TABLE taskpool_jobs DROP COLUMN pruned_at;
