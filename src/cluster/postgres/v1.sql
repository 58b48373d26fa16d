-- Names sort by their bytes, so that every node locks rows in the same order.

-- Even, since each host numbers the runs of its own jobs with the odd ones.
CREATE SEQUENCE taskpool_run_ids START 2 INCREMENT 2;

CREATE TABLE taskpool_nodes (
    id              bigint PRIMARY KEY,
    cluster         text COLLATE "C" NOT NULL,
    name            text COLLATE "C" NOT NULL,
    process         text NOT NULL,
    file            bigint NOT NULL,                  -- a digest of its job file
    started         timestamptz NOT NULL,
    seen            timestamptz NOT NULL,
    expires         timestamptz NOT NULL,
    is_draining     boolean NOT NULL,
    is_gone         boolean NOT NULL DEFAULT false,   -- its runs have been recorded as lost
    clock_offset_ms bigint NOT NULL,
    commits         bigint NOT NULL                   -- settles a commit whose answer never came
) WITH (fillfactor = 20);
CREATE INDEX ON taskpool_nodes (cluster);

CREATE TABLE taskpool_jobs (
    cluster   text COLLATE "C",
    name      text COLLATE "C",
    schedule  bigint NOT NULL,                        -- a fingerprint
    rules     bigint NOT NULL,                        -- a digest of what bears on its waking
    files     bigint[] NOT NULL,                      -- those that give the job this schedule
    state     json NOT NULL DEFAULT '{}',             -- cursor, pause, health and live runs
    holders   bigint[] NOT NULL DEFAULT '{}',         -- the nodes that have those runs
    due_at    timestamptz,                            -- when it needs any node
    ready_at  timestamptz,                            -- when it needs one with a free worker
    lane      text NOT NULL DEFAULT '',               -- the kind of worker
    position  bigint NOT NULL DEFAULT 0,
    numbered  bigint NOT NULL DEFAULT 0,              -- its highest number in history and output
    pruned_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (cluster, name)
) WITH (fillfactor = 70);
CREATE INDEX ON taskpool_jobs (cluster, due_at, position) WHERE due_at IS NOT NULL;
CREATE INDEX ON taskpool_jobs (cluster, ready_at, position) WHERE ready_at IS NOT NULL;

CREATE TABLE taskpool_pools (
    cluster   text COLLATE "C",
    name      text COLLATE "C",
    workers   bigint NOT NULL DEFAULT 0,
    places    json NOT NULL DEFAULT '[]',
    next_jobs text[] NOT NULL DEFAULT '{}',           -- those that there is a worker for
    PRIMARY KEY (cluster, name)
) WITH (fillfactor = 20);

-- A job's entries and output are numbered under its row's lock, so they appear in that order.
CREATE TABLE taskpool_history (
    cluster text COLLATE "C",
    job     text COLLATE "C",
    number  bigint,
    time    timestamptz NOT NULL,
    run     bigint,
    attempt bigint,
    outcome text,                                     -- NULL for a skip or a miss
    failed  boolean NOT NULL,
    entry   json NOT NULL,                            -- as `history --json` prints it
    PRIMARY KEY (cluster, job, number)
);
CREATE INDEX ON taskpool_history (cluster, time);

CREATE TABLE taskpool_output (
    cluster   text COLLATE "C",
    job       text COLLATE "C",
    number    bigint,
    run       bigint NOT NULL,
    attempt   bigint NOT NULL,
    position  bigint NOT NULL,                        -- how many bytes the attempt printed before
    time      timestamptz NOT NULL,
    is_stderr boolean NOT NULL,
    bytes     bytea NOT NULL,
    PRIMARY KEY (cluster, job, number)
);
CREATE INDEX ON taskpool_output (run, number);
