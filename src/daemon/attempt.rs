//! One attempt at a job, on its worker: have a keeper start it, and follow it to its end.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::output::{AttemptOutput, Destinations, READER_TIMEOUT};
use super::workers::{AttemptContext, AttemptResult, AttemptRunner};
use crate::history::Chunk;
use crate::job::{Attempt, RunId, Stream};
use crate::keeper::{AttemptLabel, ChunkSink, Followed, Keepers, KeptAttempt, NotStarted};
use crate::keeper::{Receipt, StartRequest};
use crate::process::{Attach, LaunchRequest, Program};
use crate::scheduler::Input;

pub struct JobRunner {
    pub keepers: Arc<Keepers>,
    pub destinations: Destinations,
    /// An earlier daemon's running attempts, until a worker takes each.
    pub survivors: Mutex<FxHashMap<RunId, (KeptAttempt, AttemptOutput, Receipt)>>,
}

impl AttemptRunner for JobRunner {
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> Option<AttemptResult> {
        let kept = match self.keepers.start(request(attempt)) {
            Ok(kept) => kept,
            Err(NotStarted::Failed(error)) => return Some(error.into_ending().into()),
            Err(NotStarted::KeeperDied) => return Some(AttemptResult::lost(Duration::ZERO)),
        };
        if let Some(leader) = &kept.started.leader {
            context.started(leader.pid, kept.started.time);
        }
        let receipt = self.keepers.folder.is_some().then(|| kept.receipt());
        self.follow(kept, self.destinations.open(attempt), receipt, context)
    }

    fn adopt(&self, run: RunId, context: &AttemptContext) -> Option<AttemptResult> {
        let survivor = self.survivors.lock().unwrap_or_else(PoisonError::into_inner).remove(&run);
        match survivor {
            Some((kept, output, receipt)) => self.follow(kept, output, Some(receipt), context),
            None => Some(AttemptResult::lost(Duration::ZERO)),
        }
    }
}

impl JobRunner {
    fn follow(
        &self,
        mut kept: KeptAttempt,
        mut output: AttemptOutput,
        mut receipt: Option<Receipt>,
        context: &AttemptContext,
    ) -> Option<AttemptResult> {
        // Other nodes take its slot once its time limit has passed, however slow our reader is.
        let extend = (!self.destinations.is_granted(&output.attempt)).then(|| kept.extender());
        let mut live = LiveOutput { context, output: &mut output, held_up: Duration::ZERO, extend };
        let ended = match kept.follow(&context.control, &mut live) {
            Followed::Ended(ended) => ended,
            Followed::Detached => return None,
            Followed::OutputClosed | Followed::KeeperDied => {
                kept.started.leader.iter().for_each(|leader| leader.kill_tree());
                output.print_withheld(|| true);
                let duration = (chrono::Utc::now() - kept.started.time).to_std();
                return Some(AttemptResult::lost(duration.unwrap_or_default()));
            }
        };
        output.end(&ended, || context.control.has_requests());
        if ended.is_output_open {
            context.await_announcement();
            let whole = receipt.take();
            receipt = whole.as_ref().map(Receipt::for_outcome);
            self.destinations.follow_background(kept, output, whole);
        } else {
            self.keepers.reuse(kept, &ended);
        }
        Some(AttemptResult { ending: ended.ending, stopped_as: ended.stopped_as, receipt })
    }
}

fn request(attempt: &Attempt) -> StartRequest {
    let settings = attempt.job.settings();
    let launch = LaunchRequest {
        program: Program::Command(attempt.job.command()),
        settings: &settings.launch,
        variables: &attempt.variables(),
        attach: Attach::Captured {
            stdin: settings.launch.stdin.as_deref().unwrap_or("").as_bytes(),
        },
    };
    let mut request = StartRequest::new(&launch, settings.stopping);
    (request.label, request.wants_tail) =
        (Some(AttemptLabel::of(attempt)), settings.alerts.is_some());
    request
}

/// Where output goes while the attempt lasts.
struct LiveOutput<'a, F> {
    context: &'a AttemptContext,
    output: &'a mut AttemptOutput,
    /// Time spent waiting for the reader that the time limit has yet to be told of.
    held_up: Duration,
    extend: Option<F>,
}

impl<F: Fn(Duration)> ChunkSink for LiveOutput<'_, F> {
    fn write(&mut self, chunk: Chunk) {
        self.context.await_announcement();
        self.output.write(chunk);
    }

    fn has_room(&mut self, stream: Stream) -> bool {
        let began = Instant::now();
        let has_room = self.output.has_room(stream);
        self.held_up += began.elapsed();
        if let Some(extend) = self.extend.as_ref().filter(|_| self.held_up >= READER_TIMEOUT) {
            let (run, by) = (self.output.attempt.run, std::mem::take(&mut self.held_up));
            self.context.inbox.input(Input::HeldUp { run, by });
            extend(by);
        }
        has_room
    }
}
