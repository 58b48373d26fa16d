//! How an attempt is judged.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Success,
    Failed,
    Timeout,
    /// Stopped by `cancel`, or by a newer run under `overlap = "replace"`.
    Cancelled,
    /// Stopped because the daemon was ending.
    Interrupted,
    /// Its host went down or its keeper was killed, so nobody knows how it ended.
    Lost,
}

impl Outcome {
    /// Whether it is a failure for every job. See [`Settings::is_failure`](super::Settings::is_failure).
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Timeout | Self::Lost)
    }
}
