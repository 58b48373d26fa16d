//! A PostgreSQL URL, read as libpq reads it.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Once};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::error::cause_of;

/// It holds the password, so it has no `Debug` or `Display`.
#[derive(Clone)]
pub struct ClusterUrl {
    /// One host each, in the order in which they are tried. The client library would try them
    /// itself, but wait for ever for one that accepts the connection and never answers.
    pub(super) servers: Vec<Config>,
    pub(super) mode: SslMode,
    pub(super) root_certificates: Option<PathBuf>,
    pub(super) client_certificate: Option<PathBuf>,
    pub(super) client_key: Option<PathBuf>,
    pub(super) sends_host_name: bool,
    pub(super) needs_tls_1_3: bool,
    on_plain_text: Arc<dyn Fn(&str) + Send + Sync>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The `sslrootcert` that stands for the system's certificates.
pub(super) const SYSTEM_ROOTS: &str = "system";

/// No message repeats the URL, any part of which may be a misplaced password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE")]
    Shape,
    #[error("in a user name, password or parameter, write `@` as `%40` and `?` as `%3F`")]
    Unescaped,
    #[error("`sslmode` is disable, allow, prefer, require, verify-ca or verify-full")]
    SslMode,
    #[error("`sslrootcert=system` needs `sslmode=verify-full`: anybody can get such a certificate")]
    WeakMode,
    #[error("`{0}` can only be {1}")]
    Unsupported(&'static str, &'static str),
    #[error("give one `hostaddr` for each host, and one `port` for each or for all")]
    ListLengths,
    #[error("{0}")]
    Invalid(String),
}

impl FromStr for ClusterUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme)) {
            return Err(UrlError::Shape);
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        if base.matches('@').count() > 1 || query.contains('@') {
            return Err(UrlError::Unescaped);
        }
        let mut query = Query(query.split('&').filter(|it| !it.is_empty()).collect());
        let mode =
            query.take("sslmode").map(|it| it.parse().or(Err(UrlError::SslMode))).transpose()?;
        let [root_certificates, client_certificate, client_key] =
            ["sslrootcert", "sslcert", "sslkey"].map(|key| query.take(key).map(PathBuf::from));
        let trusts_system = root_certificates.as_deref() == Some(SYSTEM_ROOTS.as_ref());
        let mode = match mode {
            None | Some(SslMode::VerifyFull) if trusts_system => SslMode::VerifyFull,
            Some(_) if trusts_system => return Err(UrlError::WeakMode),
            mode => mode.unwrap_or(SslMode::Prefer),
        };
        let sends_host_name = query.take_one_of("sslsni", "0, 1")?.is_none_or(|it| it == "1");
        let oldest =
            query.take_one_of("ssl_min_protocol_version", "TLSv1, TLSv1.1, TLSv1.2, TLSv1.3")?;
        Ok(Self {
            servers: servers(base, query)?,
            mode,
            root_certificates,
            client_certificate,
            client_key,
            sends_host_name,
            needs_tls_1_3: oldest.is_some_and(|it| it == "TLSv1.3"),
            on_plain_text: Arc::new(|_| {}),
        })
    }
}

/// The `key=value` parameters that have not been dealt with yet. The client library gets the rest.
struct Query<'a>(Vec<&'a str>);

impl Query<'_> {
    fn take(&mut self, key: &str) -> Option<String> {
        let taken = self.0.extract_if(.., |it| it.split('=').next() == Some(key));
        Some(decode(taken.last()?.split_once('=')?.1))
    }

    fn take_one_of(
        &mut self,
        key: &'static str,
        values: &'static str,
    ) -> Result<Option<String>, UrlError> {
        match self.take(key) {
            Some(value) if !values.split(", ").any(|it| it == value) => {
                Err(UrlError::Unsupported(key, values))
            }
            value => Ok(value),
        }
    }

    fn take_list(&mut self, key: &str) -> Option<Vec<String>> {
        Some(self.take(key)?.split(',').map(str::to_owned).collect())
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// As in libpq, `host` and `port` parameters replace those before the database's name.
fn servers(base: &str, mut query: Query) -> Result<Vec<Config>, UrlError> {
    let (user, hosts, database) = split_at_hosts(base);
    let hosts = hosts.split(',').filter(|_| !hosts.is_empty()).map(|host| {
        // The colons of an IPv6 address are inside brackets.
        let (name, port) =
            host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
        (decode(name.trim_matches(['[', ']'])), port.to_owned())
    });
    let (names, ports): (Vec<String>, Vec<String>) = hosts.unzip();
    let (names, ports) =
        (query.take_list("host").unwrap_or(names), query.take_list("port").unwrap_or(ports));
    let addresses = query.take_list("hostaddr").unwrap_or_default();
    let count = names.len().max(addresses.len());
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(UrlError::ListLengths);
    }
    let common = common_config(&format!("{user}{database}"), query)?;
    let invalid = |what: &str| UrlError::Invalid(format!("invalid {what}"));
    let server = |at: usize| {
        let given =
            |list: &[String]| list.iter().cycle().nth(at).filter(|it| !it.is_empty()).cloned();
        let mut config = common.clone();
        config.host(given(&names).or_else(|| given(&addresses)).ok_or(UrlError::Shape)?);
        config.port(given(&ports).map_or(Ok(5432), |it| it.parse()).map_err(|_| invalid("port"))?);
        if let Some(address) = given(&addresses) {
            config
                .hostaddr(address.parse().map_err(|_| invalid("`hostaddr`: write an IP address"))?);
        }
        Ok(config)
    };
    (0..count.max(1)).map(server).collect()
}

/// The part of a URL before its query, as what precedes the hosts, the hosts, and what follows.
fn split_at_hosts(base: &str) -> (&str, &str, &str) {
    let start = base.find('@').or(base.find("//").map(|at| at + 1)).map_or(0, |at| at + 1);
    let (user, rest) = base.split_at(start);
    let (hosts, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (user, hosts, database)
}

/// What all the servers share, with libpq's parameters put as the client library knows them.
fn common_config(base: &str, mut query: Query) -> Result<Config, UrlError> {
    // None of these bears on a client that has no GSSAPI or compression, and always speaks UTF-8.
    query.take_one_of("gssencmode", "disable, prefer")?;
    for key in ["client_encoding", "sslcompression", "gsslib", "gssdelegation", "krbsrvname"] {
        query.take(key);
    }
    let target = query.take_one_of("target_session_attrs", "any, read-write, primary")?;
    let (probes, fallback_name) =
        (query.take("keepalives_count"), query.take("fallback_application_name"));

    let text = format!("{base}?{}", query.0.join("&"));
    let mut config: Config = text.parse().map_err(|error| UrlError::Invalid(cause_of(&error)))?;
    // A primary that refuses writes is of no use to a node either.
    if target.is_some_and(|it| it != "any") {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    match probes.map(|it| it.parse()) {
        // Zero leaves the system's default.
        None | Some(Ok(0)) => {}
        Some(Ok(probes)) => _ = config.keepalives_retries(probes),
        Some(Err(_)) => return Err(UrlError::Unsupported("keepalives_count", "a number")),
    }
    if config.get_application_name().is_none() {
        config.application_name(fallback_name.as_deref().unwrap_or("taskpool"));
    }
    Ok(config)
}

impl ClusterUrl {
    /// Has `note` told, once, if `sslmode=prefer` ends in a connection that is not encrypted.
    pub fn on_plain_text(&mut self, note: impl Fn(String) + Send + Sync + 'static) {
        let first = Once::new();
        self.on_plain_text = Arc::new(move |reason| {
            let advice = "add `sslmode=require` to refuse that, or `sslmode=disable` to accept it";
            first.call_once(|| {
                note(format!("the connection to PostgreSQL is not encrypted ({reason}); {advice}"))
            });
        });
    }

    pub(super) fn note_plain_text(&self, reason: &str) {
        (self.on_plain_text)(reason);
    }

    /// The hosts and ports, for messages.
    pub(super) fn place(&self) -> String {
        let hosts = self.servers.iter().flat_map(|it| it.get_hosts().iter().zip(it.get_ports()));
        let places = hosts.map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => format!("{}:{port}", folder.display()),
        });
        places.collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> UrlError {
        text.parse::<ClusterUrl>().err().unwrap()
    }

    #[test]
    fn tls_parameters_are_taken_out_and_the_rest_passed_on() {
        let text = " postgresql://me:p%40ss@a:1,b/db?sslrootcert=/c%20a&connect_timeout=3&sslmode=verify-ca\n";
        let url: ClusterUrl = text.parse().unwrap();
        assert_eq!((url.mode, url.place().as_str()), (SslMode::VerifyCa, "a:1, b:5432"));
        assert_eq!(url.root_certificates, Some("/c a".into()));
        assert_eq!(url.servers[1].get_password(), Some(&b"p@ss"[..]));
        assert_eq!(url.servers[1].get_connect_timeout().unwrap().as_secs(), 3);
    }

    #[test]
    fn a_port_parameter_replaces_the_ports_of_the_hosts() {
        let place = |text: &str| text.parse::<ClusterUrl>().unwrap().place();
        assert_eq!(place("postgres://me:pw@a:1,[::1]/db?port=7"), "a:7, ::1:7");
        assert_eq!(place("postgres://a,b?port=7,8"), "a:7, b:8");
        assert_eq!(place("postgres:///db?host=/run/postgresql&port=7"), "/run/postgresql:7");
    }

    #[test]
    fn each_hostaddr_is_a_server_with_or_without_a_name() {
        let url: ClusterUrl = "postgres://a:1,b/db?hostaddr=127.0.0.1,::1".parse().unwrap();
        assert_eq!(url.place(), "a:1, b:5432");
        assert_eq!(url.servers[1].get_hostaddrs(), [std::net::Ipv6Addr::LOCALHOST]);
        let place = |text: &str| text.parse::<ClusterUrl>().unwrap().place();
        assert_eq!(place("postgres://me@:7/db?hostaddr=127.0.0.1"), "127.0.0.1:7");
        assert_eq!(place("postgres://me@%2Frun%2Fpg/db"), "/run/pg:5432");
        assert_eq!(place("postgres://me@localhost?host=/run/pg"), "/run/pg:5432");
        assert_eq!(refusal("postgres://a,b/db?hostaddr=127.0.0.1"), UrlError::ListLengths);
    }

    #[test]
    fn a_parameter_that_cannot_be_honoured_is_refused() {
        for query in [
            "gssencmode=require",
            "target_session_attrs=standby",
            "sslsni=yes",
            "keepalives_count=x",
        ] {
            let refusal = refusal(&format!("postgres://db?{query}"));
            assert!(matches!(refusal, UrlError::Unsupported(key, _) if query.starts_with(key)));
        }
    }

    #[test]
    fn the_default_mode_depends_on_the_roots() {
        let mode = |text: &str| text.parse::<ClusterUrl>().unwrap().mode;
        assert_eq!(mode("postgres://db"), SslMode::Prefer);
        assert_eq!(mode("postgres://db?sslrootcert=system"), SslMode::VerifyFull);
        assert_eq!(refusal("postgres://db?sslrootcert=system&sslmode=require"), UrlError::WeakMode);
    }

    #[test]
    fn a_refusal_never_shows_the_password() {
        for text in [
            "mysql://me:hunter2@db",
            "postgres://me:x@hunter2@db",
            "postgres://me:x?hunter2=1@db",
            "postgres://me:hunter2/db",
            "postgres://me:hunter2@db?sslmode=yes",
            "postgres://me:hunter2@/db",
        ] {
            assert!(!refusal(text).to_string().contains("hunter2"), "{text}");
        }
    }
}
