//! The port, and the limits on those who connect to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use super::{Site, TOKEN};
use crate::fixture::{Folder, Signal, WAIT_LIMIT};

const ONE_RUN: &str = "
    [jobs.job]
    initial_delay = '1ms'
    command = 'echo begun; until test -e go; do sleep 0.01; done'";

fn connect(site: &Site, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&site.address).unwrap();
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn status_line(stream: &TcpStream) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

#[test]
fn listening_is_on_loopback_and_keeps_the_daemon_after_its_last_run() {
    let mut site = Site::serving("[jobs.job]\ninitial_delay = '1ms'\ncommand = 'true'");
    assert!(site.address.starts_with("127.0.0.1:"));
    site.daemon.next("finished", "job");
    assert_eq!(site.json("GET", "/api/status")["state"], "RUNNING");
}

#[test]
fn a_port_in_use_is_an_error_before_any_job_starts() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let folder = Folder::with_jobs("[jobs.job]\ninitial_delay = '1ms'\ncommand = 'touch ran'");
    let ran = folder.taskpool(&["run", "--listen", &address]).with_status(1);
    assert!(ran.stderr.contains(&format!("cannot listen on {address}")), "{ran:?}");
    assert!(!folder.path("ran").exists());
}

#[test]
fn without_listen_there_is_no_web_thread_and_no_link() {
    let folder = Folder::with_jobs(ONE_RUN);
    let daemon = folder.daemon(&[]);
    assert!(folder.taskpool(&["dashboard"]).with_status(1).stderr.contains("--listen"));
    for thread in std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap() {
        let name = std::fs::read_to_string(thread.unwrap().path().join("comm")).unwrap_or_default();
        assert!(!name.starts_with("web") && !name.starts_with("alerts"), "{name}");
    }
}

#[test]
fn a_shutdown_waits_for_its_job_but_for_no_client() {
    let mut site = Site::serving(ONE_RUN);
    site.daemon.next("output", "job");
    let follow = format!(
        "GET /api/logs?job=job&follow=true HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    );
    let clients = [connect(&site, &follow), connect(&site, "GET /he")];
    assert_eq!(status_line(&clients[0]), "HTTP/1.1 200 OK");

    site.daemon.signal(Signal::TERM);
    site.daemon.next("state", None);
    assert_eq!(site.send("GET", "/healthz", &[]).status(), 200);
    assert_eq!(site.signed("POST", "/api/trigger?job=job").status(), 503);
    site.folder.write("go", "");
    assert_eq!(site.daemon.wait(), Some(0));
    assert_eq!(site.daemon.seen("finished", "job")[0]["outcome"], "success");
}

#[test]
fn many_slow_clients_shut_out_nobody_and_are_all_dropped_in_the_end() {
    let mut site = Site::serving("[jobs.job]\nmanual = true\ncommand = 'true'");
    let clients = Vec::from_iter((0..200).map(|_| connect(&site, "GET /healthz HTTP/1.1\r\nX: ")));
    site.json("POST", "/api/trigger?job=job");
    assert_eq!(site.daemon.next("finished", "job")["outcome"], "success");
    for mut client in clients {
        let ended = client.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
}

#[test]
fn a_request_that_is_too_large_is_refused_unread() {
    let site = Site::serving(ONE_RUN);
    let head = format!("GET /healthz HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(33_000));
    assert!(status_line(&connect(&site, &head)).contains("431"));
    let body = format!(
        "POST /api/pause?job=job HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9999999999\r\n\r\n"
    );
    assert!(status_line(&connect(&site, &body)).contains("413"));
}
