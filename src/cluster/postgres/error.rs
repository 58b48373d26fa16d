//! What can go wrong with the cluster's database. No message holds the password.

use std::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot connect to PostgreSQL at {place}: {cause}")]
    Connect { place: String, cause: String },
    #[error("PostgreSQL: {}", cause_of(.0))]
    Statement(#[from] tokio_postgres::Error),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error("PostgreSQL did not answer in time")]
    Timeout,
    #[error("the cluster's tables are from a newer taskpool (version {found}, not {known})")]
    NewerSchema { found: usize, known: usize },
    #[error(
        "waiting for the nodes of an older taskpool to stop, before the tables are upgraded: {}",
        .0.join(", ")
    )]
    OlderNodes(Vec<String>),
    #[error(
        "a node named `{node}` is already in the cluster `{cluster}`: choose another `--node`, \
         or if it is dead, wait up to {seconds_left} s for its lease to end"
    )]
    DuplicateNode { cluster: String, node: String, seconds_left: i64 },
}

/// The client's own text says little more than "db error"; the cause is further down.
pub(super) fn cause_of(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
