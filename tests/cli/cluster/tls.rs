//! Encrypting the connection to the database, and checking its certificate.

use super::connecting::{NOTHING, assert_refused};
use super::postgres::{PASSWORD, installed};
use super::{QUICK, Site};
use crate::fixture::Ran;

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn each_sslmode_checks_what_it_does_in_libpq() {
    let mut site = Site::new(NOTHING);
    let certify = |name: &str, subject: &str, more: &[&str]| {
        let mut openssl = site.postgres.program(installed("openssl"));
        openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
        openssl.args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]);
        Ran::of(openssl.args(["-subj", &format!("/CN={subject}")]).args(more)).with_status(0);
    };
    let address = format!("subjectAltName=IP:{}", site.postgres.address.ip());
    let signed = ["-CA", "root.crt", "-CAkey", "root.key", "-addext", "basicConstraints=CA:FALSE"];
    certify("root", "root", &[]);
    certify("own", "own", &["-addext", &address]);
    certify("right", "right", &[&signed[..], &["-addext", &address]].concat());
    certify("misnamed", "misnamed", &signed);
    certify("client", "taskpool", &signed);

    let folder = site.postgres.path("").display().to_string();
    let mut serve = |name: &str, method: &str, cases: &[(&str, Option<&str>)]| {
        site.postgres.crash();
        site.postgres.write("data/pg_hba.conf", &format!("hostssl all all all {method}\n"));
        let [certificate, key] = [("cert", "crt"), ("key", "key")]
            .map(|(setting, extension)| format!("ssl_{setting}_file=../{name}.{extension}"));
        let tls = ["ssl=on", "ssl_ca_file=../root.crt", &certificate, &key];
        site.postgres.start(&[QUICK, &tls].concat());
        for (query, refusal) in cases {
            let url = format!("{}?{}", site.url, query.replace("./", &folder));
            let ran = Ran::of(site.command("a").env("TASKPOOL_CLUSTER", url));
            match refusal {
                Some(cause) => assert_refused(ran, 1, cause),
                None => drop(ran.with_status(0)),
            }
        }
    };
    let password = "scram-sha-256";
    let cases = [
        ("", None),
        ("sslmode=disable", Some("no pg_hba.conf entry")),
        ("sslmode=allow", None),
        ("sslmode=require&channel_binding=require", None),
        ("sslmode=require&sslrootcert=./own.crt", Some("UnknownIssuer")),
        ("sslmode=verify-ca", Some("sslrootcert")),
        ("sslmode=verify-ca&sslrootcert=./absent.crt", Some("absent.crt")),
        ("sslmode=verify-ca&sslrootcert=./root.crt", None),
        ("sslmode=verify-full&sslrootcert=./root.crt", Some("not valid for name")),
        ("sslrootcert=system", Some("UnknownIssuer")),
    ];
    serve("misnamed", password, &cases);
    serve("own", password, &[("sslmode=verify-full&sslrootcert=./own.crt", None)]);
    let both =
        "sslmode=verify-full&sslrootcert=./root.crt&sslcert=./client.crt&sslkey=./client.key";
    serve("right", "cert", &[(both, None), ("sslmode=require", Some("client certificate"))]);
}

/// Runs a node with these parameters, in which `./` is the server's folder.
fn join(site: &Site, query: &str) -> Ran {
    let query = query.replace("./", &site.postgres.path("").display().to_string());
    Ran::of(site.command("a").env("TASKPOOL_CLUSTER", format!("{}?{query}", site.url)))
}

/// Makes two roots of the same name, and certificates of X.509 version 1 for one server key.
fn certify_in_version_1(site: &Site) {
    let openssl = |words: &str| {
        Ran::of(site.postgres.program(installed("openssl")).args(words.split(' ')))
            .with_status(0)
            .stdout
    };
    for root in ["root", "impostor"] {
        openssl(&format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=root -keyout {root}.key -out {root}.crt"
        ));
    }
    openssl("req -new -newkey rsa:2048 -nodes -subj /CN=db -keyout server.key -out server.csr");
    // From OpenSSL 3.2 on, version 1 must be asked for, and only `req` can be.
    let is_new = Ran::of(site.postgres.program(installed("openssl")).args(["req", "-help"]))
        .stderr
        .contains("-x509v1");
    let sign = if is_new { "req -x509v1 -config /dev/null" } else { "x509 -req" };
    openssl(&format!("{sign} -in server.csr -CA root.crt -CAkey root.key -days 1 -out server.crt"));
    assert!(openssl("x509 -in server.crt -noout -text").contains("Version: 1"));
}

fn serve_tls(site: &mut Site, rule: &str, more: &[&str]) {
    site.postgres.crash();
    site.postgres.write("data/pg_hba.conf", &format!("{rule} all all all scram-sha-256\n"));
    let tls = ["ssl=on", "ssl_cert_file=../server.crt", "ssl_key_file=../server.key"];
    site.postgres.start(&[QUICK, &tls, more].concat());
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn a_server_with_a_version_1_certificate_is_used_encrypted() {
    let mut site = Site::new(NOTHING);
    certify_in_version_1(&site);
    // It turns plain text away, so each success was encrypted.
    serve_tls(&mut site, "hostssl", &[]);
    for query in [
        "",
        "sslmode=require&channel_binding=require&sslsni=0",
        "sslrootcert=./root.crt",
        "sslmode=verify-ca&sslrootcert=./server.crt",
    ] {
        assert!(!join(&site, query).with_status(0).stdout.contains("not encrypted"));
    }
    assert_refused(join(&site, "sslmode=verify-ca&sslrootcert=./impostor.crt"), 1, "UnknownIssuer");
    assert_refused(join(&site, "sslmode=verify-full&sslrootcert=./root.crt"), 1, "NotValidForName");

    serve_tls(&mut site, "hostssl", &["ssl_max_protocol_version=TLSv1.2"]);
    join(&site, "sslmode=verify-ca&sslrootcert=./root.crt").with_status(0);
    assert_refused(
        join(&site, "sslmode=require&ssl_min_protocol_version=TLSv1.3"),
        1,
        "ProtocolVersion",
    );
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn plain_text_is_never_chosen_in_silence_nor_after_a_bad_certificate_or_password() {
    let mut site = Site::new(NOTHING);
    let notes = |ran: Ran| ran.with_status(0).stdout.matches("is not encrypted").count();
    assert_eq!((notes(join(&site, "")), notes(join(&site, "sslmode=disable"))), (1, 0));

    certify_in_version_1(&site);
    serve_tls(&mut site, "hostnossl", &[]);
    assert_eq!(notes(join(&site, "")), 1);
    // No cipher that we have.
    serve_tls(&mut site, "host", &["ssl_max_protocol_version=TLSv1.2", "ssl_ciphers=AES128-SHA"]);
    assert_eq!(notes(join(&site, "")), 1);

    serve_tls(&mut site, "host", &[]);
    assert_refused(join(&site, "sslrootcert=./impostor.crt"), 1, "UnknownIssuer");
    assert_refused(join(&site, &format!("password={PASSWORD}2")), 1, "authentication failed");
    let log = std::fs::read_to_string(site.postgres.path("log")).unwrap();
    assert_eq!(log.matches("password authentication failed").count(), 1, "{log}");
}
