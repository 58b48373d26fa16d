//! What can go wrong with the cluster's database. No message holds the password.

use std::error::Error;

use crate::schedule::Time;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot connect to PostgreSQL at {place}: {cause}")]
    Connect { place: String, cause: String, is_refusal: bool },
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
    #[error("a node named `{node}` is already in the cluster `{cluster}`: choose another `--node`")]
    DuplicateNode { cluster: String, node: String },
    #[error("waiting for the lease of an earlier node named `{node}`, which ends at {}", expires.format("%T UTC"))]
    LeaseNotOver { node: String, expires: Time },
}

impl ClusterError {
    /// Whether a person must change something, so that trying again is of no use.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Connect { is_refusal, .. } => *is_refusal,
            // A right that the user lacks, or no schema to make the tables in.
            Self::Statement(error) => {
                error.code().is_some_and(|it| ["42501", "3F000"].contains(&it.code()))
            }
            Self::NewerSchema { .. } | Self::DuplicateNode { .. } => true,
            _ => false,
        }
    }
}

/// The client's own text says little more than "db error"; the cause is further down.
pub(super) fn cause_of(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
