//! Clients that misbehave, and what the daemon costs while nobody asks.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use super::*;

fn connect(folder: &Folder, sending: &[u8]) -> UnixStream {
    let mut client = UnixStream::connect(folder.path("s/control.sock")).unwrap();
    client.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    // The daemon hangs up on a request that is too long.
    let _ = client.write_all(sending);
    client
}

#[test]
fn clients_that_hang_or_send_rubbish_affect_nobody_else() {
    let folder = Folder::with_jobs(&manual("loud", "seq 200000", "log = 'none'"));
    let mut daemon = folder.daemon(&["--state-dir", "s"]);
    ends(&folder, "trigger loud --wait --state-dir s", 0);

    for rubbish in [&b"hello\n"[..], b"\xff\x00\n", b"{\"pause\":1}\n", &[b'['; 100_000]] {
        let mut answer = [0; 7];
        connect(&folder, rubbish).read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"{\"Err\":");
    }
    let logs = b"{\"logs\":{\"job\":\"loud\",\"follow\":true}}\n";
    let _never_reading: Vec<_> = (0..70).map(|_| connect(&folder, logs)).collect();
    let _silent: Vec<_> = (0..100).map(|_| connect(&folder, b"")).collect();
    let _halfway: Vec<_> = (0..100).map(|_| connect(&folder, b"\"sta")).collect();

    for command in ["status", "trigger loud", "history", "stop"] {
        ends(&folder, &format!("{command} --state-dir s"), 0);
    }
    assert_eq!(daemon.wait(), Some(0));
}

#[test]
fn history_and_logs_read_the_database_if_the_daemon_dies_before_it_answers() {
    let folder = Folder::with_jobs(&manual("a", "echo text", ""));
    let mut daemon = folder.daemon(&["--state-dir", "s"]);
    ends(&folder, "trigger a --wait --state-dir s", 0);
    daemon.shut_down();
    let dying = UnixListener::bind(folder.path("s/control.sock")).unwrap();
    std::thread::spawn(move || dying.incoming().take(2).for_each(drop));
    assert_eq!(entries(&folder, &["--state-dir", "s"]).len(), 1);
    assert_eq!(ends(&folder, "logs a --state-dir s", 0).stdout, "text\n");
}

#[test]
fn once_a_run_is_saved_and_its_follower_has_left_nothing_wakes() {
    let folder = Folder::with_jobs(&manual("a", "seq 200000", "log = 'none'"));
    let daemon = folder.daemon(&["--state-dir", "s"]);
    let mut follower = connect(&folder, b"{\"logs\":{\"job\":\"a\",\"follow\":true}}\n");
    ends(&folder, "trigger a --wait --state-dir s", 0);
    follower.read_exact(&mut [0]).unwrap();
    drop(follower);

    let switches = || -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
        let status =
            threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("status")).ok());
        status
            .filter_map(|it| it.lines().find(|line| line.starts_with("voluntary")).map(Into::into))
            .collect()
    };
    eventually("three seconds of sleep", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(3));
        (!before.is_empty() && before == switches()).then_some(())
    });
}
