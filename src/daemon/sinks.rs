//! Handing each record to everything that wants it, and flushing them all at the end.

use std::sync::Arc;

use taskpool::RunState;

use super::cluster::{self, Cluster};
use super::decider::{Decider, Journal};
use super::listen::Web;
use super::state::State;
use crate::event::{EventKind, Record};
use crate::job::RunId;
use crate::policy::Report;
use crate::sinks::alerts::AlertSink;
use crate::sinks::console::Console;
use crate::sinks::service_manager;

pub struct Sinks {
    pub console: Arc<Console>,
    pub state: State,
    pub alerts: AlertSink,
    pub web: Option<Web>,
    pub cluster: Option<Cluster>,
}

impl Journal for Sinks {
    fn write(&mut self, records: &mut Vec<Record>) {
        match self.cluster {
            None => self.state.write(records),
            Some(_) => self.state.write(&cluster::for_the_store(records)),
        }
        for record in records.iter_mut() {
            if let Record::Event(event) = record {
                self.web.iter().for_each(|web| web.see(event));
                self.console.event(event);
                self.alerts.accept(event);
                self.cluster.iter().for_each(|cluster| cluster.see(event));
                service_manager::event(event);
            }
        }
        records.clear();
    }

    fn claim(&mut self, run: RunId) {
        self.state.claim(run);
    }

    fn tell(&mut self, report: Report) {
        if let Some(cluster) = &self.cluster {
            cluster.tell(report);
        }
    }
}

impl Sinks {
    /// TIDYING, then TERMINATED. The console is last, since the others report to it.
    pub fn tidy_up(&mut self, decider: &mut Decider) {
        decider.shut_down(self);
        decider.publish(EventKind::State { state: RunState::Tidying }, self);

        self.state.close();
        self.alerts.flush();
        self.console.flush();
        decider.publish_reports(self);
        for drops in Arc::clone(&self.console).unreported_drops() {
            decider.publish(drops, self);
        }
        decider.publish(EventKind::State { state: RunState::Terminated }, self);
        self.console.flush();
    }
}
