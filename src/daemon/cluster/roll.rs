//! What a node makes of the others: who is dead, and whose file or clock differs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::cluster::{Heartbeat, Peer};
use crate::event::{NodeId, NodeState};

/// A lease is renewed this many times within its length.
pub const RENEWALS: u32 = 4;

pub struct Roll {
    lease: Duration,
    /// When it was last called, which renews this node's lease.
    called: Option<Instant>,
    /// Since when the lease has been renewed without a break.
    steady_since: Instant,
    /// The files of the nodes that are not gone.
    files: BTreeSet<u64>,
    /// What was last found amiss, which is not said again.
    remarks: BTreeSet<(String, &'static str)>,
    /// The others have been told that this node is draining.
    is_known_to_drain: bool,
    pub other_nodes: u32,
}

#[derive(Default)]
pub struct Findings {
    /// Nodes whose runs are to be recorded as lost.
    pub dead: Vec<NodeId>,
    pub notes: Vec<String>,
    /// Jobs may have lost their last file, or this node's may have been retired in its absence.
    pub needs_enrolment: bool,
}

impl Roll {
    pub fn new(lease: Duration) -> Self {
        let (files, remarks) = Default::default();
        Self {
            lease,
            called: None,
            steady_since: Instant::now(),
            files,
            remarks,
            is_known_to_drain: false,
            other_nodes: 0,
        }
    }

    pub fn is_due(&self, own: &Heartbeat) -> bool {
        own.is_draining != self.is_known_to_drain
            || self.called.is_none_or(|called| called.elapsed() >= self.lease / RENEWALS)
    }

    /// What kept this node from the database may have kept the others from it too.
    pub fn note_break(&mut self) {
        self.called = None;
    }

    pub fn review(&mut self, peers: &[Peer], own_id: NodeId) -> Findings {
        let now = Instant::now();
        let longest_gap = self.lease - self.lease / RENEWALS;
        let had_break = self.called.replace(now).is_none_or(|called| now - called > longest_gap);
        if had_break {
            self.steady_since = now;
        }
        let Some(own) = peers.iter().find(|peer| peer.id == own_id) else {
            return Findings::default();
        };
        self.is_known_to_drain = own.status.state == NodeState::Draining;
        let present = || peers.iter().filter(|peer| !peer.is_gone);
        let (expired, living): (Vec<_>, Vec<_>) =
            present().partition(|peer| peer.status.state == NodeState::Lost && peer.id != own_id);
        self.other_nodes = living.len().saturating_sub(1) as u32;

        // This node has replaced an earlier one of its name, and need not wait for it.
        let is_steady = now - self.steady_since >= self.lease;
        let dead = expired.iter().filter(|peer| is_steady || peer.status.name == own.status.name);
        let remarks = (living.iter().flat_map(|peer| remarks_on(peer, own))).chain(
            dead.clone().map(|peer| (*peer, "lease", "is lost: its lease has ended".into())),
        );
        let (mut notes, before) = (Vec::new(), std::mem::take(&mut self.remarks));
        for (peer, topic, remark) in remarks {
            let key = (peer.status.name.clone(), topic);
            notes.extend((!before.contains(&key)).then(|| format!("node {} {remark}", key.0)));
            self.remarks.insert(key);
        }
        let files = present().map(|peer| peer.file).collect();
        let needs_enrolment = std::mem::replace(&mut self.files, files) != self.files || had_break;
        Findings { dead: dead.map(|peer| peer.id).collect(), notes, needs_enrolment }
    }
}

fn remarks_on<'a>(
    peer: &'a Peer,
    own: &Peer,
) -> impl Iterator<Item = (&'a Peer, &'static str, String)> + use<'a> {
    let is_twin = peer.id != own.id && peer.status.name == own.status.name;
    [
        (peer.file != own.file).then(|| (peer, "file", "has a different job file".to_owned())),
        peer.status.clock_error().map(|error| (peer, "clock", format!("has {error}"))),
        is_twin.then(|| (peer, "name", "is also the name of another living node".to_owned())),
    ]
    .into_iter()
    .flatten()
}
