-- The length of an attempt's output, once `max_output` has deleted it.
ALTER TABLE taskpool_history ADD COLUMN pruned_bytes bigint;

ALTER TABLE taskpool_jobs DROP COLUMN pruned_at;

-- Webhook and mail alerts that have yet to be delivered.
CREATE TABLE taskpool_alerts (
    cluster text COLLATE "C",
    key     text COLLATE "C",
    job     text COLLATE "C" NOT NULL,
    node    bigint NOT NULL,                          -- the one that is trying
    count   bigint NOT NULL,                          -- with the earlier ones that it stands for
    alert   bytea NOT NULL,                           -- JSON in UTF-8, whatever the database's encoding
    PRIMARY KEY (cluster, key)
);
CREATE INDEX ON taskpool_alerts (cluster, job);

ALTER TABLE taskpool_nodes ADD COLUMN tags text[] NOT NULL DEFAULT '{}';

-- Who runs after whom, so that a node can pass on the end of a leader whatever file it has.
CREATE TABLE taskpool_followers (
    cluster  text COLLATE "C",
    leader   text COLLATE "C",
    follower text COLLATE "C",
    schedule bigint NOT NULL,                         -- the follower's, when the row was added
    PRIMARY KEY (cluster, leader, follower)
);
