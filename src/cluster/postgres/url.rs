//! A PostgreSQL URL, read as libpq reads it.

use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::error::cause_of;

/// It holds the password, so it has no `Debug` or `Display`.
#[derive(Clone)]
pub struct ClusterUrl {
    /// In the order in which they are tried. The client library would try them itself, but wait
    /// for ever for one that accepts the connection and never answers.
    pub(super) servers: Vec<Config>,
    pub(super) mode: SslMode,
    pub(super) root_certificates: Option<PathBuf>,
    pub(super) client_certificate: Option<PathBuf>,
    pub(super) client_key: Option<PathBuf>,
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
        // The client library knows the other parameters, but leaves TLS to us.
        let mut parameters: Vec<&str> = query.split('&').filter(|it| !it.is_empty()).collect();
        let mut take = |key: &str| {
            let taken = parameters.extract_if(.., |it| it.split('=').next() == Some(key));
            let value = taken.last()?.split_once('=')?.1;
            Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let mode = take("sslmode").map(|it| it.parse().or(Err(UrlError::SslMode))).transpose()?;
        let [root_certificates, client_certificate, client_key] =
            ["sslrootcert", "sslcert", "sslkey"].map(|key| take(key).map(PathBuf::from));
        let trusts_system = root_certificates.as_deref() == Some(SYSTEM_ROOTS.as_ref());
        let mode = match mode {
            None | Some(SslMode::VerifyFull) if trusts_system => SslMode::VerifyFull,
            Some(_) if trusts_system => return Err(UrlError::WeakMode),
            mode => mode.unwrap_or(SslMode::Prefer),
        };

        // The client library would add it to the ports of the hosts, where libpq replaces them.
        let ports = if split_at_hosts(base).1.is_empty() { None } else { take("port") };
        let base = &ports.map_or_else(|| base.to_owned(), |ports| with_ports(base, &ports));

        let query = parameters.join("&");
        let whole = read_config(base, &query)?;
        // TLS is never used on a Unix socket.
        let is_local = whole.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        let mode = if is_local { SslMode::Disable } else { mode };
        // Each `hostaddr` belongs to the host at its position.
        let servers = match whole.get_hostaddrs() {
            [] => each_host(base).map(|it| read_config(&it, &query)).collect::<Result<_, _>>()?,
            _ => vec![whole],
        };
        Ok(Self { servers, mode, root_certificates, client_certificate, client_key })
    }
}

/// The part of a URL before its query, as what precedes the hosts, the hosts, and what follows.
fn split_at_hosts(base: &str) -> (&str, &str, &str) {
    let start = base.find('@').or(base.find("//").map(|at| at + 1)).map_or(0, |at| at + 1);
    let (user, rest) = base.split_at(start);
    let (hosts, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (user, hosts, database)
}

fn with_ports(base: &str, ports: &str) -> String {
    let (user, hosts, database) = split_at_hosts(base);
    let hosts = hosts.split(',').zip(ports.split(',').cycle()).map(|(host, port)| {
        // The colons of an IPv6 address are inside brackets.
        let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |it| it.0);
        format!("{name}:{port}")
    });
    format!("{user}{}{database}", hosts.collect::<Vec<_>>().join(","))
}

/// The part of a URL before its query, once for each of its hosts.
fn each_host(base: &str) -> impl Iterator<Item = String> {
    let (user, hosts, database) = split_at_hosts(base);
    hosts.split(',').map(move |host| format!("{user}{host}{database}"))
}

fn read_config(base: &str, query: &str) -> Result<Config, UrlError> {
    let mut config: Config =
        format!("{base}?{query}").parse().map_err(|error| UrlError::Invalid(cause_of(&error)))?;
    if config.get_hosts().is_empty() {
        return Err(UrlError::Shape);
    }
    if config.get_application_name().is_none() {
        config.application_name("taskpool");
    }
    Ok(config)
}

impl ClusterUrl {
    /// The hosts and ports, for messages.
    pub(super) fn place(&self) -> String {
        let places = self.servers.iter().flat_map(|server| {
            let ports = server.get_ports().iter().cycle().chain(std::iter::repeat(&5432));
            server.get_hosts().iter().zip(ports).map(|(host, port)| match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            })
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
    fn the_default_mode_depends_on_the_roots_and_the_transport() {
        let mode = |text: &str| text.parse::<ClusterUrl>().unwrap().mode;
        assert_eq!(mode("postgres://db"), SslMode::Prefer);
        assert_eq!(mode("postgres://db?sslrootcert=system"), SslMode::VerifyFull);
        assert_eq!(mode("postgres:///db?host=/run/postgresql&sslmode=require"), SslMode::Disable);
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
