//! Which requests go through a proxy.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::one_run;
use super::receiver::Receiver;
use crate::fixture::{Daemon, texts};

/// Runs a job that fails, to the daemon's end.
fn alert(url: &str, variables: &[(&str, &str)]) -> Daemon {
    let folder = one_run("job", &format!("command = 'false'\nwebhook = '{url}/hook'"));
    let mut daemon = Daemon::start(folder.command(&["run", "--json"]).envs(variables.to_vec()));
    daemon.wait();
    daemon
}

#[test]
fn a_proxy_is_used_only_for_its_own_scheme() {
    for (variable, is_used) in
        [("HTTPS_PROXY", false), ("http_proxy", true), ("HTTP_PROXY", true), ("ALL_PROXY", true)]
    {
        let (webhook, proxy) = (Receiver::working(), Receiver::working());
        alert(&webhook.url, &[(variable, &proxy.url)]);
        let counts = (proxy.all().len(), webhook.all().len());
        assert_eq!(counts, (is_used.into(), (!is_used).into()), "{variable}");
    }
}

#[test]
fn no_proxy_covers_subdomains_and_ranges_and_nothing_else() {
    for (host, no_proxy, is_direct) in [
        ("127.0.0.1", "example.test, 127.0.0.0/8", true),
        ("127.0.0.1", "10.0.0.0/8", false),
        ("127.0.0.1", "*", true),
        ("hooks.localhost", "localhost", true),
        ("hooks.localhost", "host", false),
    ] {
        let (webhook, proxy) = (Receiver::working(), Receiver::working());
        let url = webhook.url.replace("127.0.0.1", host);
        // Not every resolver knows `hooks.localhost`, so only the proxy is asked what it saw.
        alert(&url, &[("http_proxy", &proxy.url), ("NO_PROXY", no_proxy)]);
        assert_eq!(proxy.all().is_empty(), is_direct, "{host} with {no_proxy}");
    }
}

/// Serves one SOCKS5 client, and returns the port that it asked for on loopback.
fn relay_once(listener: &TcpListener) -> u16 {
    let (mut client, _) = listener.accept().unwrap();
    let (mut greeting, mut request) = ([0; 2], [0; 10]);
    client.read_exact(&mut greeting).unwrap();
    client.read_exact(&mut vec![0; greeting[1].into()]).unwrap();
    client.write_all(&[5, 0]).unwrap();
    client.read_exact(&mut request).unwrap();
    assert_eq!(request[..8], [5, 1, 0, 1, 127, 0, 0, 1]);
    let port = u16::from_be_bytes([request[8], request[9]]);
    let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut &client, &mut &server));
        scope.spawn(|| std::io::copy(&mut &server, &mut &client));
    });
    port
}

#[test]
fn a_socks_proxy_carries_the_request() {
    let (webhook, socks) = (Receiver::working(), TcpListener::bind("127.0.0.1:0").unwrap());
    let proxy = format!("socks5://{}", socks.local_addr().unwrap());
    let relay = std::thread::spawn(move || relay_once(&socks));
    alert(&webhook.url, &[("ALL_PROXY", &proxy)]);

    crate::fixture::eventually("the relay to end", || relay.is_finished().then_some(()));
    assert!(webhook.url.ends_with(&format!(":{}", relay.join().unwrap())));
    assert_eq!(webhook.paths(), ["/hook"]);
}

#[test]
fn a_proxy_that_is_not_understood_is_never_bypassed() {
    let webhook = Receiver::working();
    let daemon = alert(&webhook.url, &[("all_proxy", "gopher://me:s3cret@127.0.0.1:1")]);

    assert_eq!(webhook.all().len(), 0);
    let reason = &texts(&daemon.seen("degraded", None), "reason")[0];
    assert!(reason.contains("proxy") && !reason.contains("s3cret"), "{reason}");
}
