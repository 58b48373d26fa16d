//! The messages between a daemon and a keeper.
//!
//! A keeper outlives upgrades, so later daemons must go on reading and writing these. A new field
//! needs a default; any other change needs a new [`VERSION`], and code for the old one.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::label::AttemptLabel;
use super::request::{KeeperConfig, StartRequest};
use crate::job::{Ending, Outcome};
use crate::process::LeaderId;
use crate::schedule::Time;

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToKeeper {
    /// The first message to a new keeper. Only the daemon that made it sends this, or `Start`.
    Configure(KeeperConfig),
    Start(Box<StartRequest>),
    /// With the signal that the attempt was started with, and `KILL` after its `kill_after`.
    Stop {
        outcome: Outcome,
    },
    Kill,
    /// The attempt has waited this long for a slow reader, which its time limit does not count.
    Extend(Duration),
    /// Output before this position has been printed, so the next daemon need not print it.
    Printed {
        position: u64,
    },
    /// The outcome of the attempt with this id is saved, though its background output may go on.
    OutcomeSaved {
        id: u64,
    },
    /// The attempt with this id is saved, and can be forgotten.
    Release {
        id: u64,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromKeeper {
    /// The first message of a connection or a spool file. `is_findable` says that it has a socket.
    Hello {
        version: u32,
        is_findable: bool,
    },
    /// Sent by the fork server, in place of `Hello`.
    NotForked {
        reason: String,
    },
    /// What follows, up to the next of these, is about this attempt.
    Started(Started),
    /// Repeats [`ToKeeper::Printed`].
    Printed {
        position: u64,
    },
    Ended(Ended),
    /// Repeats [`ToKeeper::OutcomeSaved`].
    OutcomeSaved,
    /// What the attempt left in the background has closed its output.
    OutputClosed,
    /// All records have been sent. What follows is news.
    UpToDate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    /// Counts the attempts of this keeper.
    pub id: u64,
    /// `None` for a command of which no record is kept.
    pub label: Option<AttemptLabel>,
    pub time: Time,
    /// `None` if nothing could be started.
    pub leader: Option<LeaderId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub time: Time,
    #[serde(with = "EndingFields")]
    pub ending: Ending,
    /// `None` if it ended by itself.
    pub stopped_as: Option<Outcome>,
    /// More output may follow, up to [`FromKeeper::OutputClosed`].
    pub is_output_open: bool,
    /// It left nothing behind, so the keeper can take another attempt.
    pub is_keeper_free: bool,
}

/// Every field of an [`Ending`]. Its own `Serialize` is the one for events, which leaves some out.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Ending")]
struct EndingFields {
    exit_code: Option<i32>,
    signal: Option<i32>,
    duration: Duration,
    cpu: Duration,
    max_rss_kb: u64,
    preemptions: u64,
    error: Option<String>,
    #[serde(with = "base64_text")]
    tail: Option<std::sync::Arc<[u8]>>,
}

mod base64_text {
    use std::sync::Arc;

    use serde::{Deserializer, Serializer, de::Error};

    use super::*;

    pub fn serialize<S: Serializer>(bytes: &Option<Arc<[u8]>>, to: S) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Arc<[u8]>>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|it| BASE64_STANDARD.decode(it).map(Arc::from).map_err(Error::custom)).transpose()
    }
}
