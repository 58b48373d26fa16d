//! Joining a cluster: URLs, passwords, poolers, names and tables.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use super::audit::JOBS;
use super::postgres::{PASSWORD, installed, own_address, url_at};
use super::{QUICK, Site};
use crate::fixture::{Daemon, Folder, Process, Ran, Signal, eventually};

const TICK: &str = "jobs.tick = { every = '200ms', timeout = '1m', command = 'env' }";

/// With it, a daemon joins, finds nothing to do, and ends.
pub const NOTHING: &str =
    "jobs.past = { at = 2001-01-01T00:00:00Z, timeout = '1m', command = 'true' }";

#[track_caller]
pub fn assert_refused(ran: Ran, status: i32, cause: &str) {
    let Ran { stdout, stderr, .. } = ran.with_status(status);
    assert!(stderr.contains(cause) && !(stdout + &stderr).contains(PASSWORD), "{stderr}");
}

#[test]
fn bad_cluster_flags_are_refused_without_showing_the_password() {
    let folder = Folder::with_jobs(TICK);
    let url = url_at(own_address());
    let run = |arguments: &[&str]| Ran::of(folder.command(&["run"]).args(arguments));
    assert_refused(run(&["--cluster", &url.replace("postgres:", "mysql:")]), 2, "postgres://USER");
    assert_refused(run(&["--cluster", &format!("{url}?sslmode=on")]), 2, "verify-full");
    assert_refused(run(&["--cluster", &url, "--lease", "5ms"]), 2, "from 1s");
    assert_refused(run(&["--node", "a"]), 2, "--cluster <URL>");
    let help = Ran::of(folder.command(&["run", "--help"]).env("TASKPOOL_CLUSTER", &url)).stdout;
    assert!(help.contains("TASKPOOL_CLUSTER") && !help.contains(PASSWORD));

    folder.write("jobs.toml", "jobs.tick = { every = '1s', command = 'true' }");
    assert_refused(run(&["--cluster", &url]), 2, "needs a `timeout`");
}

#[test]
fn a_url_in_the_wrong_place_is_refused_without_showing_the_password() {
    let (folder, url) = (Folder::with_jobs(TICK), url_at(own_address()));
    let joined = format!("--cluster={url}");
    for arguments in [
        &["check", "--cluster", &url][..],
        &["check", &joined],
        &["run", &url],
        &["run", "jobs.toml", &url],
    ] {
        assert_refused(folder.taskpool(arguments), 2, "only `run --cluster`");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_accepts_and_never_answers_gives_way_to_the_next() {
    let site = Site::new(NOTHING);
    let frozen = TcpListener::bind(own_address()).unwrap();
    let url = site.url.replace('@', &format!("@{},", frozen.local_addr().unwrap()));
    let url = format!("{url}?connect_timeout=3");
    Ran::of(site.command("a").env("TASKPOOL_CLUSTER", url)).with_status(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_refuses_the_node_is_a_start_up_error_with_its_cause() {
    let site = Site::new(NOTHING);
    let run = |site: &Site, url: String| Ran::of(site.command("a").env("TASKPOOL_CLUSTER", url));
    let wrong = site.url.replace(PASSWORD, &format!("{PASSWORD}2"));
    assert_refused(run(&site, wrong), 1, "password authentication failed");
    assert_refused(run(&site, format!("{}2", site.url)), 1, r#""postgres2" does not exist"#);
    assert_refused(run(&site, format!("{}?sslmode=require", site.url)), 1, "not support TLS");

    run(&site, site.url.clone()).with_status(0);
    site.postgres
        .query("INSERT INTO taskpool_version SELECT max(version) + 1 FROM taskpool_version");
    assert_refused(run(&site, site.url.clone()), 1, "from a newer taskpool");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_name_is_refused_while_its_node_lives_and_free_once_it_has_died() {
    let site = Site::new(TICK);
    let mut first = site.node("a");
    assert_refused(Ran::of(site.command("a").arg("--no-state")), 1, "`a` is already in");
    first.signal(Signal::KILL);
    first.wait();
    site.node("a").shut_down();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn clusters_with_different_names_do_not_mix_and_no_job_sees_the_password() {
    let site = Site::new(TICK);
    let mut nodes = [("a", "one"), ("b", "two")]
        .map(|(node, name)| Daemon::start(site.command(node).args(["--cluster-name", name])));
    site.ask("a", &["pause", "tick"]).with_status(0);
    site.until("a", "tick", 2, "reason", "paused");
    let seen = site.until("b", "tick", 1, "outcome", "success").len();
    site.until("b", "tick", seen + 2, "outcome", "success");
    assert!(
        site.history("b", "tick").iter().all(|it| it["node"] != "a" && it["reason"] != "paused")
    );
    assert_eq!(site.ask("b", &["status", "--json"]).json()["nodes"].as_array().unwrap().len(), 1);

    nodes[1].shut_down();
    assert!(nodes[1].lines("tick").contains(&"NODE=b".to_owned()));
    assert!(nodes[1].events.iter().all(|event| !event.to_string().contains(PASSWORD)));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_may_give_each_transaction_another_session() {
    let mut site = Site::new(JOBS);
    let (server, pooler) = (site.postgres.address, own_address());
    site.postgres.write("users", &format!("\"taskpool\" \"{PASSWORD}\"\n"));
    let settings = format!(
        "[databases]\npostgres = host={} port={}\n\
         [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\n\
         auth_type = scram-sha-256\nauth_file = users\n\
         pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n\
         server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n",
        server.ip(),
        server.port(),
        pooler.ip(),
        pooler.port()
    );
    let mut pgbouncer = site.postgres.program(installed("pgbouncer"));
    pgbouncer.arg(site.postgres.write("pgbouncer.ini", &settings)).stderr(Stdio::null());
    let _pooler = Process::start(&mut pgbouncer);
    eventually("the pooler", || TcpStream::connect(pooler).ok());

    site.url = url_at(pooler);
    let mut nodes = site.nodes(&[]);
    site.let_jobs_run();
    site.audit("a");
    nodes.iter_mut().for_each(|node| assert_eq!(node.shut_down(), Some(0)));
    assert!(nodes.iter().all(|node| node.seen("degraded", None).is_empty()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_health_check_does_not_wait_for_the_database() {
    let site = Site::new("jobs.idle = { manual = true, timeout = '1m', command = 'true' }");
    let node = Daemon::start(site.command("a").args(["--listen", "0"]));
    let address = node.seen("ready", None)[0]["listen"].as_str().unwrap().to_owned();
    // The first question to the database opens a connection of its own.
    let connections = || {
        let count = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
        site.postgres.query(count)
    };
    let before = connections();

    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(client).unwrap().ends_with("ok\n"));
    assert_eq!(connections(), before);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_parameters_that_hosting_services_put_in_urls_are_accepted() {
    let site = Site::new(NOTHING);
    let (ip, port) = (site.postgres.address.ip(), site.postgres.address.port());
    let more = "target_session_attrs=primary&keepalives=1&keepalives_count=3&gssencmode=disable\
                &client_encoding=utf8&sslsni=1&sslcompression=0&fallback_application_name=cron";
    for place in [
        format!("db.invalid:{port}/postgres?hostaddr={ip}"),
        format!("/postgres?hostaddr={ip}&port={port}"),
    ] {
        let url = format!("postgres://taskpool:{PASSWORD}@{place}&{more}");
        Ran::of(site.command("a").env("TASKPOOL_CLUSTER", url)).with_status(0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_unix_socket_needs_no_tls() {
    let mut site = Site::new(NOTHING);
    let (folder, port) =
        (site.postgres.path("").display().to_string(), site.postgres.address.port());
    site.postgres.crash();
    site.postgres.start(&[QUICK, &[&format!("unix_socket_directories={folder}")]].concat());
    let url = format!(
        "postgres://taskpool:{PASSWORD}@/postgres?host={folder}&port={port}&sslmode=require"
    );
    Ran::of(site.command("a").env("TASKPOOL_CLUSTER", url)).with_status(0);
}
