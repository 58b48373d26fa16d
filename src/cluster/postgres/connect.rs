//! Opening a connection: trying each server, encrypted as `sslmode` asks.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode as Encryption};
use tokio_postgres::{Client, Config, Error};

use super::error::{ClusterError, cause_of};
use super::tls::Tls;
use super::url::{ClusterUrl, SslMode};

/// To reach each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

const OLDEST_SERVER: u32 = 11;

/// Why one server gave no connection.
enum ConnectFailure {
    /// It may give one later, with nothing changed on our side.
    Unavailable(String),
    Refused(String),
}

/// The runtime has no thread of its own: it runs while the caller waits for an answer.
pub(super) fn connect(url: &ClusterUrl) -> Result<(Client, Runtime), ClusterError> {
    let (mut causes, mut is_refusal) = (Vec::new(), true);
    for server in &url.servers {
        match connect_to(server.clone(), url) {
            Ok(connection) => return Ok(connection),
            Err(ConnectFailure::Refused(cause)) => causes.push(cause),
            Err(ConnectFailure::Unavailable(cause)) => {
                causes.push(cause);
                is_refusal = false;
            }
        }
    }
    causes.dedup();
    Err(ClusterError::Connect { place: url.place(), cause: causes.join("; "), is_refusal })
}

fn connect_to(mut config: Config, url: &ClusterUrl) -> Result<(Client, Runtime), ConnectFailure> {
    let each = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
    config.connect_timeout(each);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| ConnectFailure::Unavailable(error.to_string()))?;
    let limit = each.saturating_add(LOGIN_TIMEOUT);
    let failure = match runtime.block_on(async { timeout(limit, log_in(config, url)).await }) {
        Ok(Ok(client)) => return Ok((client, runtime)),
        Ok(Err(failure)) => failure,
        Err(_) => ConnectFailure::Unavailable("it did not answer in time".to_owned()),
    };
    // A name lookup that hangs must not be waited for.
    runtime.shutdown_background();
    Err(failure)
}

async fn log_in(mut config: Config, url: &ClusterUrl) -> Result<Client, ConnectFailure> {
    // TLS is never used on a Unix socket.
    let is_local = matches!(config.get_hosts(), [Host::Unix(_)]);
    let mode = if is_local { SslMode::Disable } else { url.mode };
    let tls = Tls::new(url, mode).map_err(ConnectFailure::Refused)?;
    let (first, second) = match mode {
        SslMode::Disable => (Encryption::Disable, None),
        SslMode::Allow => (Encryption::Disable, Some(Encryption::Require)),
        SslMode::Prefer => (Encryption::Prefer, Some(Encryption::Disable)),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Encryption::Require, None),
    };
    let (client, connection) = match (config.ssl_mode(first).connect(tls.connector()).await, second)
    {
        (Ok(connected), _) => {
            if mode == SslMode::Prefer && !tls.was_offered() {
                url.note_plain_text("the server does not offer TLS");
            }
            connected
        }
        (Err(error), Some(second))
            if mode == SslMode::Allow && error.code().is_some() || is_about_encryption(&error) =>
        {
            let connected = config.ssl_mode(second).connect(tls.connector()).await;
            let connected = connected.map_err(|next| {
                // Such as a wrong password, which says more than that the first way was barred.
                classify(if next.as_db_error().is_some() && !is_about_encryption(&next) {
                    &next
                } else {
                    &error
                })
            })?;
            if mode == SslMode::Prefer {
                url.note_plain_text(&cause_of(&error));
            }
            connected
        }
        (Err(error), _) => return Err(classify(&error)),
    };
    let version = connection.parameter("server_version").unwrap_or_default();
    let major = version.split(|c: char| !c.is_ascii_digit()).next().and_then(|it| it.parse().ok());
    if major.is_some_and(|major: u32| major < OLDEST_SERVER) {
        let cause =
            format!("its version is {version}, and taskpool needs {OLDEST_SERVER} or later");
        return Err(ConnectFailure::Refused(cause));
    }
    tokio::spawn(connection);
    Ok(client)
}

/// Whether `pg_hba.conf` bars this kind of connection, or the two ends share no way to encrypt.
///
/// libpq also goes on in plain text after a wrong password, a broken connection or a certificate
/// that is not trusted. None of those is a reason to send the password in the clear.
fn is_about_encryption(error: &Error) -> bool {
    error.as_db_error().is_some_and(|answer| answer.message().contains("pg_hba.conf"))
        || tls_error(error).is_some_and(|it| !matches!(it, rustls::Error::InvalidCertificate(_)))
}

fn tls_error(error: &Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

fn classify(error: &Error) -> ConnectFailure {
    let is_refusal = match (error.as_db_error(), error.source()) {
        // Classes 28, 3D and 42 are a login, a database or a right that is refused. PgBouncer has
        // one code for these and for a server that is down, so only its words tell them apart.
        (Some(answer), _) => {
            ["28", "3D", "42"].iter().any(|class| answer.code().code().starts_with(class))
                || ["authentication failed", "no such database"]
                    .iter()
                    .any(|it| answer.message().contains(it))
        }
        (None, Some(cause)) => tls_error(error).is_some() || !cause.is::<io::Error>(),
        (None, None) => false,
    };
    let cause = cause_of(error);
    if is_refusal { ConnectFailure::Refused(cause) } else { ConnectFailure::Unavailable(cause) }
}
