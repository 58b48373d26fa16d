//! Handing each record to everything that wants it, and flushing them all at the end.

use std::sync::Arc;
use std::time::Duration;

use super::event_loop::{EventLoop, Journal};
use super::listen::Web;
use super::output::Destinations;
use super::state::State;
use crate::cluster::Cluster;
use crate::job::RunId;
use crate::keeper::Receipt;
use crate::scheduler::{ClusterOutput, Input, Record};
use crate::sinks::alerts::AlertSink;
use crate::sinks::console::Console;
use crate::sinks::service_manager;

/// How long alerts may hold up a restart while nothing is scheduled.
const LAST_ALERTS_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Sinks {
    pub console: Arc<Console>,
    pub state: State,
    pub alerts: AlertSink,
    pub web: Option<Web>,
    pub cluster: Option<Cluster>,
    pub destinations: Destinations,
}

impl Journal for Sinks {
    fn write(&mut self, records: &mut Vec<Record>) {
        let events = records.iter().filter_map(|record| match record {
            Record::Event(event) => Some(event),
            _ => None,
        });
        self.alerts.accept(events, |alerts| self.state.write(records, alerts));
        for record in records.iter_mut() {
            if let Record::Event(event) = record {
                self.web.iter().for_each(|web| web.see(event));
                self.console.event(event);
                self.cluster.iter().for_each(|cluster| cluster.see(event));
                service_manager::event(event);
            }
        }
        records.clear();
    }

    fn claim(&mut self, run: RunId) {
        self.state.claim(run);
    }

    fn confirm_when_saved(&mut self, run: RunId, receipt: Receipt) {
        self.destinations.confirm_when_saved(run, receipt);
    }

    fn tell_cluster(&mut self, output: ClusterOutput) {
        if let Some(cluster) = &self.cluster {
            cluster.tell(output);
        }
    }
}

impl Sinks {
    /// Leaves the running attempts to their keepers, and saves all else. Returns a request to shut
    /// down that came meanwhile.
    pub fn hand_over(&mut self, event_loop: &mut EventLoop) -> Option<Input> {
        self.cluster.iter().for_each(Cluster::detach);
        let shutdown = event_loop.detach(self);
        self.alerts.await_tries(LAST_ALERTS_TIMEOUT);
        self.alerts.detach();
        event_loop.publish_reports(self);
        self.state.close();
        self.state.await_answers();
        self.console.flush_in_a_hurry();
        shutdown
    }

    /// TIDYING, then TERMINATED. The console is last, since the others report to it. Returns whether
    /// the state was saved.
    pub fn tidy_up(&mut self, event_loop: &mut EventLoop) -> bool {
        event_loop.await_tidying(self);
        self.state.turn_clients_away();
        // Before the store, which must hear which alerts were delivered.
        self.alerts.flush();
        let is_saved = self.state.close();
        self.console.flush();
        event_loop.publish_reports(self);
        for drops in Arc::clone(&self.console).unreported_drops() {
            event_loop.publish(drops, self);
        }
        event_loop.await_termination(self);
        self.console.flush();
        is_saved
    }
}
