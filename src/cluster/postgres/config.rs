//! Which cluster to join, and as whom.

use std::time::Duration;

use super::url::ClusterUrl;

#[derive(Clone)]
pub struct ClusterConfig {
    pub url: ClusterUrl,
    pub name: String,
    pub node: String,
    /// Further names by which a job's `nodes` can choose this node.
    pub tags: Vec<String>,
    pub lease: Duration,
}
