CREATE TABLE public.taskpool_history (
    cluster text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    run bigint,
    attempt bigint,
    outcome text,
    failed boolean NOT NULL,
    entry json NOT NULL
);
CREATE TABLE public.taskpool_jobs (
    cluster text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    schedule bigint NOT NULL,
    rules bigint NOT NULL,
    files bigint[] NOT NULL,
    state json DEFAULT '{}'::json NOT NULL,
    holders bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    due_at timestamp with time zone,
    ready_at timestamp with time zone,
    lane text DEFAULT ''::text NOT NULL,
    "position" bigint DEFAULT 0 NOT NULL,
    numbered bigint DEFAULT 0 NOT NULL,
    pruned_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='70');
CREATE TABLE public.taskpool_nodes (
    id bigint NOT NULL,
    cluster text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    process text NOT NULL,
    file bigint NOT NULL,
    started timestamp with time zone NOT NULL,
    seen timestamp with time zone NOT NULL,
    expires timestamp with time zone NOT NULL,
    is_draining boolean NOT NULL,
    is_gone boolean DEFAULT false NOT NULL,
    clock_offset_ms bigint NOT NULL,
    commits bigint NOT NULL
)
WITH (fillfactor='20');
CREATE TABLE public.taskpool_output (
    cluster text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    run bigint NOT NULL,
    attempt bigint NOT NULL,
    "position" bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    is_stderr boolean NOT NULL,
    bytes bytea NOT NULL
);
CREATE TABLE public.taskpool_pools (
    cluster text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    workers bigint DEFAULT 0 NOT NULL,
    places json DEFAULT '[]'::json NOT NULL,
    next_jobs text[] DEFAULT '{}'::text[] NOT NULL
)
WITH (fillfactor='20');
CREATE SEQUENCE public.taskpool_run_ids
    START WITH 2
    INCREMENT BY 2
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE public.taskpool_version (
    version bigint NOT NULL
);
INSERT INTO public.taskpool_history VALUES ('default', 'tick', 1, '2024-01-04 12:30:00.727887+00', NULL, NULL, NULL, false, '{"time":"2024-01-04T12:30:00.727887Z","job":"tick","due":"2024-01-04T12:00:00Z","node":"old","event":"missed","reason":"downtime","count":12,"first":"2024-01-04T01:00:00Z"}');
INSERT INTO public.taskpool_history VALUES ('default', 'report', 2, '2024-01-04 12:30:02.185253+00', 30, 1, 'success', false, '{"time":"2024-01-04T12:30:02.185253373Z","job":"report","due":"2024-01-04T12:30:02.180Z","node":"old","event":"finished","run":30,"attempt":1,"cause":"trigger","pool":null,"started":"2024-01-04T12:30:02.185079143Z","worker":1,"outcome":"success","exit_code":0,"signal":null,"duration_ms":3.223,"cpu_ms":1.207,"max_rss_kb":10684}');
INSERT INTO public.taskpool_history VALUES ('default', 'flaky', 2, '2024-01-04 12:30:02.304673+00', 36, 1, 'failed', true, '{"time":"2024-01-04T12:30:02.304673306Z","job":"flaky","due":"2024-01-04T12:30:02.298Z","node":"old","event":"finished","run":36,"attempt":1,"cause":"trigger","pool":null,"started":"2024-01-04T12:30:02.303089143Z","worker":1,"outcome":"failed","exit_code":3,"signal":null,"duration_ms":2.152,"cpu_ms":1.292,"max_rss_kb":10684}');
INSERT INTO public.taskpool_history VALUES ('default', 'flaky', 4, '2024-01-04 12:30:02.424897+00', 40, 1, 'failed', true, '{"time":"2024-01-04T12:30:02.424897249Z","job":"flaky","due":"2024-01-04T12:30:02.417Z","node":"old","event":"finished","run":40,"attempt":1,"cause":"trigger","pool":null,"started":"2024-01-04T12:30:02.422842815Z","worker":1,"outcome":"failed","exit_code":3,"signal":null,"duration_ms":2.435,"cpu_ms":1.257,"max_rss_kb":10684}');
INSERT INTO public.taskpool_history VALUES ('default', 'retry', 1, '2024-01-04 12:30:02.540404+00', 44, 1, 'failed', true, '{"time":"2024-01-04T12:30:02.540404006Z","job":"retry","due":"2024-01-04T12:30:02.532Z","node":"old","event":"finished","run":44,"attempt":1,"cause":"trigger","pool":null,"started":"2024-01-04T12:30:02.540279781Z","worker":1,"outcome":"failed","exit_code":1,"signal":null,"duration_ms":4.27,"cpu_ms":1.117,"max_rss_kb":10684}');
INSERT INTO public.taskpool_jobs VALUES ('default', 'other', 1433809770650608334, -5198335081368105382, '{3346488564111330864}', '{"schedule":1433809770650608334,"cursor":null,"next_due":null,"backlog":null,"memory":{"last_success_due":null,"last_success_at":null,"recent":[],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{},"usage":{"attempts":0,"weight":0.0,"cpu":0.0,"wall":0.0,"unhindered":0.0}},"runs":[]}', '{}', NULL, NULL, 'main', 1, 0, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'flaky', 1433809770650608334, -5198335081368105382, '{3346488564111330864}', '{"schedule":1433809770650608334,"cursor":null,"next_due":null,"backlog":null,"memory":{"last_success_due":null,"last_success_at":null,"recent":["failed","failed"],"failures":2,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{},"usage":{"attempts":2,"weight":1.9,"cpu":0.0024198,"wall":0.004372313,"unhindered":0.004372313}},"runs":[]}', '{}', NULL, NULL, 'main', 3, 4, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'tick', 373074533708714274, 5294330438851764241, '{3346488564111330864}', '{"schedule":373074533708714274,"cursor":"2024-01-04T12:00:00Z","next_due":"2024-01-04T13:00:00Z","backlog":null,"memory":{"last_success_due":null,"last_success_at":null,"recent":[],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":{"until":null},"upstream":{},"usage":{"attempts":0,"weight":0.0,"cpu":0.0,"wall":0.0,"unhindered":0.0}},"runs":[]}', '{}', '2024-01-04 13:00:00+00', NULL, 'main', 7, 1, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'replay', 1917182085177385193, 3227269555356246473, '{3346488564111330864}', '{"schedule":1917182085177385193,"cursor":"2024-01-04T03:00:00Z","next_due":null,"backlog":{"after":"2024-01-04T01:00:00Z","through":"2024-01-04T03:00:00Z","replays_through":"2024-01-04T03:00:00Z","reason":"downtime"},"memory":{"last_success_due":null,"last_success_at":null,"recent":[],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{},"usage":{"attempts":0,"weight":0.0,"cpu":0.0,"wall":0.0,"unhindered":0.0}},"runs":[{"run":24,"due":"2024-01-04T01:00:00Z","attempt":1,"cause":"catch_up","release":"2024-01-04T12:30:00.727887Z","last_success_due":null,"pool":null,"is_delayed":false,"holder":{"node":1490518542370217329,"name":"old","since":"2024-01-04T12:30:00.735036040Z","worker":0,"deadline":"2024-01-04T12:35:10.735036040Z","is_cancelled":false,"is_away":false,"was_lost":false}}]}', '{1490518542370217329}', NULL, NULL, 'main', 6, 0, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'join', -2477779750727909025, 1098077805230268025, '{3346488564111330864}', '{"schedule":15968964322981642591,"cursor":null,"next_due":null,"backlog":null,"memory":{"last_success_due":null,"last_success_at":null,"recent":[],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{"report":"2024-01-04T12:30:02.180Z"},"usage":{"attempts":0,"weight":0.0,"cpu":0.0,"wall":0.0,"unhindered":0.0}},"runs":[]}', '{}', NULL, NULL, 'main', 2, 0, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'report', 1433809770650608334, -5198335081368105382, '{3346488564111330864}', '{"schedule":1433809770650608334,"cursor":null,"next_due":null,"backlog":null,"memory":{"last_success_due":"2024-01-04T12:30:02.180Z","last_success_at":"2024-01-04T12:30:02.187276Z","recent":["success"],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{},"usage":{"attempts":1,"weight":1.0,"cpu":0.001207,"wall":0.003223178,"unhindered":0.003223178}},"runs":[]}', '{}', NULL, NULL, 'main', 0, 2, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'long', 1433809770650608334, 7108989354818223640, '{3346488564111330864}', '{"schedule":1433809770650608334,"cursor":null,"next_due":null,"backlog":null,"memory":{"last_success_due":null,"last_success_at":null,"recent":[],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{},"usage":{"attempts":0,"weight":0.0,"cpu":0.0,"wall":0.0,"unhindered":0.0}},"runs":[{"run":48,"due":"2024-01-04T12:30:02.548Z","attempt":1,"cause":"trigger","release":"2024-01-04T12:30:02.548532Z","last_success_due":null,"pool":"db","is_delayed":false,"holder":{"node":1490518542370217329,"name":"old","since":"2024-01-04T12:30:02.552421590Z","worker":0,"deadline":"2024-01-04T12:35:12.552421590Z","is_cancelled":false,"is_away":false,"was_lost":false}},{"run":50,"due":"2024-01-04T12:30:02.562Z","attempt":1,"cause":"trigger","release":"2024-01-04T12:30:02.562046Z","last_success_due":null,"pool":"db","is_delayed":false,"holder":null}]}', '{1490518542370217329}', NULL, NULL, 'pool db', 5, 1, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_jobs VALUES ('default', 'retry', 1433809770650608334, -3756897416260771659, '{3346488564111330864}', '{"schedule":1433809770650608334,"cursor":null,"next_due":null,"backlog":null,"memory":{"last_success_due":null,"last_success_at":null,"recent":[],"failures":0,"alerted":false,"watched_since":null,"overdue":false,"pause":null,"upstream":{},"usage":{"attempts":1,"weight":1.0,"cpu":0.001117,"wall":0.004270419,"unhindered":0.004270419}},"runs":[{"run":44,"due":"2024-01-04T12:30:02.532Z","attempt":2,"cause":"trigger","release":"2024-01-04T13:30:02.540404006Z","last_success_due":null,"pool":null,"is_delayed":false,"holder":null}]}', '{}', '2024-01-04 13:30:03.540404+00', '2024-01-04 13:30:02.540404+00', 'main', 4, 1, '2024-01-04 00:30:00.742324+00');
INSERT INTO public.taskpool_nodes VALUES (1490518542370217329, 'default', 'old', '904456c2-24ad-4260-a5c0-e86de72c6e59 pid:[4026531836] 7991 396261', 3346488564111330864, '2024-01-04 12:30:00.704981+00', '2024-01-04 12:30:02.563289+00', '2024-01-04 12:31:02.56329+00', false, false, 0, 12);
INSERT INTO public.taskpool_output VALUES ('default', 'report', 1, 30, 1, 0, '2024-01-04 12:30:02.185176+00', false, '\x636166e92073696e6365200a');
INSERT INTO public.taskpool_output VALUES ('default', 'flaky', 1, 36, 1, 0, '2024-01-04 12:30:02.304591+00', true, '\x62726f6b656e0a');
INSERT INTO public.taskpool_output VALUES ('default', 'flaky', 3, 40, 1, 0, '2024-01-04 12:30:02.423756+00', true, '\x62726f6b656e0a');
INSERT INTO public.taskpool_output VALUES ('default', 'long', 1, 48, 1, 0, '2024-01-04 12:30:02.552478+00', false, '\x626567756e0a');
INSERT INTO public.taskpool_pools VALUES ('default', 'db', 1, '[{"due":"2024-01-04T12:30:02.548Z","position":5,"run":48,"job":"long","is_seated":true}]', '{}');
INSERT INTO public.taskpool_version VALUES (1);
SELECT pg_catalog.setval('public.taskpool_run_ids', 50, true);
ALTER TABLE ONLY public.taskpool_history
    ADD CONSTRAINT taskpool_history_pkey PRIMARY KEY (cluster, job, number);
ALTER TABLE ONLY public.taskpool_jobs
    ADD CONSTRAINT taskpool_jobs_pkey PRIMARY KEY (cluster, name);
ALTER TABLE ONLY public.taskpool_nodes
    ADD CONSTRAINT taskpool_nodes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.taskpool_output
    ADD CONSTRAINT taskpool_output_pkey PRIMARY KEY (cluster, job, number);
ALTER TABLE ONLY public.taskpool_pools
    ADD CONSTRAINT taskpool_pools_pkey PRIMARY KEY (cluster, name);
ALTER TABLE ONLY public.taskpool_version
    ADD CONSTRAINT taskpool_version_pkey PRIMARY KEY (version);
CREATE INDEX taskpool_history_cluster_time_idx ON public.taskpool_history USING btree (cluster, "time");
CREATE INDEX taskpool_jobs_cluster_due_at_position_idx ON public.taskpool_jobs USING btree (cluster, due_at, "position") WHERE (due_at IS NOT NULL);
CREATE INDEX taskpool_jobs_cluster_ready_at_position_idx ON public.taskpool_jobs USING btree (cluster, ready_at, "position") WHERE (ready_at IS NOT NULL);
CREATE INDEX taskpool_nodes_cluster_idx ON public.taskpool_nodes USING btree (cluster);
CREATE INDEX taskpool_output_run_number_idx ON public.taskpool_output USING btree (run, number);
