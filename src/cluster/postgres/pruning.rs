//! The thread that applies retention. It can take seconds, so it has a connection of its own.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::config::ClusterConfig;
use super::connection::Connection;
use super::error::ClusterError;
use super::retention::PruningTransaction;
use crate::history::{Pruner, Written};
use crate::job::JobSet;

/// The time between two passes, in which writes add up. The connection is kept for that long.
const PAUSE: Duration = Duration::from_millis(250);
/// How long a database that has failed a pass is left alone.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// What a commit wrote, and the job file that the node had.
type Commit = (Written, Arc<JobSet>);

/// The thread ends when this is dropped. Nothing waits for it: the next daemon goes on pruning.
pub(super) struct PruningThread {
    commits: Sender<Commit>,
    errors: Receiver<ClusterError>,
}

impl PruningThread {
    pub fn start(config: &ClusterConfig) -> Result<Self, ClusterError> {
        let ((commits, received), (failed, errors)) = (mpsc::channel(), mpsc::channel());
        let config = config.clone();
        std::thread::Builder::new()
            .name("pruning".into())
            .spawn(move || run(&config, &received, &failed))
            .map_err(ClusterError::Thread)?;
        Ok(Self { commits, errors })
    }

    pub fn note(&self, written: Written, jobs: &Arc<JobSet>) {
        if written.has_entries || written.output_bytes > 0 {
            // Only a panic ends the thread early, and that has been printed.
            let _ = self.commits.send((written, Arc::clone(jobs)));
        }
    }

    pub fn take_error(&self) -> Option<ClusterError> {
        self.errors.try_iter().last()
    }
}

fn run(config: &ClusterConfig, commits: &Receiver<Commit>, errors: &Sender<ClusterError>) {
    let (mut connection, mut pruner) = (Connection::new(config), Pruner::default());
    let mut written = Written::default();
    while let Ok((first, mut jobs)) = commits.recv() {
        written.add(first);
        while pruner.is_due(jobs.file().retention, &written) {
            let pause = match prune(&mut connection, &mut pruner, &jobs, &mut written) {
                Ok(()) => PAUSE,
                Err(error) => {
                    pruner = Pruner::default();
                    connection.close();
                    if errors.send(error).is_err() {
                        return;
                    }
                    RETRY_DELAY
                }
            };
            std::thread::sleep(pause);
            for (more, file) in commits.try_iter() {
                written.add(more);
                jobs = file;
            }
        }
        connection.close();
    }
}

/// Makes one pass, unless another node is making one.
fn prune(
    connection: &mut Connection,
    pruner: &mut Pruner,
    jobs: &JobSet,
    written: &mut Written,
) -> Result<(), ClusterError> {
    let Some((mut transaction, now)) = PruningTransaction::begin(connection, jobs)? else {
        return Ok(());
    };
    pruner.prune(&mut transaction, jobs.file().retention, written, now)?;
    transaction.commit()?;
    *written = Written::default();
    Ok(())
}
