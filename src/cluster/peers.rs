//! What a node makes of the others: who is dead, and whose file or clock differs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::postgres::{Heartbeat, Peer};
use crate::control::NodeState;
use crate::policy::NodeId;

/// A lease is renewed this many times within its length.
pub const RENEWALS: u32 = 4;

pub struct PeerMonitor {
    lease: Duration,
    /// When the nodes were last listed, which also renews this node's lease.
    listed: Option<Instant>,
    /// Since when the lease has been renewed without a break.
    steady_since: Instant,
    /// The files of the nodes that are not gone.
    files: BTreeSet<u64>,
    /// The differences that have been reported, so that each is reported once.
    reported: BTreeSet<(String, &'static str)>,
    /// The others have been told that this node is draining.
    is_known_to_drain: bool,
    pub other_nodes: u32,
}

#[derive(Default)]
pub struct PeerReview {
    /// Nodes whose runs are to be recorded as lost.
    pub dead: Vec<NodeId>,
    pub notes: Vec<String>,
    /// Jobs may have lost their last file, or this node's may have been retired in its absence.
    pub needs_registration: bool,
}

impl PeerMonitor {
    pub fn new(lease: Duration) -> Self {
        let (files, reported) = Default::default();
        Self {
            lease,
            listed: None,
            steady_since: Instant::now(),
            files,
            reported,
            is_known_to_drain: false,
            other_nodes: 0,
        }
    }

    pub fn is_due(&self, own: &Heartbeat) -> bool {
        own.is_draining != self.is_known_to_drain
            || self.listed.is_none_or(|listed| listed.elapsed() >= self.lease / RENEWALS)
    }

    /// What kept this node from the database may have kept the others from it too.
    pub fn note_break(&mut self) {
        self.listed = None;
    }

    pub fn review(&mut self, peers: &[Peer], own_id: NodeId) -> PeerReview {
        let now = Instant::now();
        let longest_gap = self.lease - self.lease / RENEWALS;
        let had_break = self.listed.replace(now).is_none_or(|listed| now - listed > longest_gap);
        if had_break {
            self.steady_since = now;
        }
        let Some(own) = peers.iter().find(|peer| peer.id == own_id) else {
            return PeerReview::default();
        };
        self.is_known_to_drain = own.status.state == NodeState::Draining;
        let present = || peers.iter().filter(|peer| !peer.is_gone);
        let (expired, living): (Vec<_>, Vec<_>) =
            present().partition(|peer| peer.status.state == NodeState::Lost && peer.id != own_id);
        self.other_nodes = living.len().saturating_sub(1) as u32;

        // This node has replaced an earlier one of its name, and need not wait for it.
        let is_steady = now - self.steady_since >= self.lease;
        let dead = expired.iter().filter(|peer| is_steady || peer.status.name == own.status.name);
        let found = (living.iter().flat_map(|peer| differences(peer, own))).chain(
            dead.clone().map(|peer| (*peer, "lease", "is lost: its lease has ended".into())),
        );
        let (mut notes, before) = (Vec::new(), std::mem::take(&mut self.reported));
        for (peer, topic, difference) in found {
            let key = (peer.status.name.clone(), topic);
            notes.extend((!before.contains(&key)).then(|| format!("node {} {difference}", key.0)));
            self.reported.insert(key);
        }
        let files = present().map(|peer| peer.file).collect();
        let needs_registration =
            std::mem::replace(&mut self.files, files) != self.files || had_break;
        PeerReview { dead: dead.map(|peer| peer.id).collect(), notes, needs_registration }
    }
}

fn differences<'a>(
    peer: &'a Peer,
    own: &Peer,
) -> impl Iterator<Item = (&'a Peer, &'static str, String)> + use<'a> {
    let has_same_name = peer.id != own.id && peer.status.name == own.status.name;
    [
        (peer.file != own.file).then(|| (peer, "file", "has a different job file".to_owned())),
        peer.status.clock_error().map(|error| (peer, "clock", format!("has {error}"))),
        has_same_name.then(|| (peer, "name", "is also the name of another living node".to_owned())),
    ]
    .into_iter()
    .flatten()
}
