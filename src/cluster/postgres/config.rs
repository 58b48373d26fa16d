//! Which cluster to join, and as whom.

use std::time::Duration;

use super::url::ClusterUrl;

#[derive(Clone)]
pub struct ClusterConfig {
    pub url: ClusterUrl,
    pub name: String,
    pub node: String,
    pub lease: Duration,
}
