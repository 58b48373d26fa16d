//! Turning one request into calls on the service, and their results into replies.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::protocol::{Refusal, Request, Response, Triggered};
use super::repair;
use super::service::Service;
use crate::sys::descriptors::poll;

/// How soon it is noticed that a client has stopped waiting for a run.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Write errors only mean that the client has disconnected, so they are ignored.
pub(super) fn handle(service: &dyn Service, request: Request, client: &UnixStream) {
    let _ = match execute(service, request, client) {
        Ok(Some(last)) => send(client, Ok(last)).and_then(|()| send(client, Ok(Response::Done))),
        Ok(None) => send(client, Ok(Response::Done)),
        Err(refusal) => send(client, Err(refusal)),
    };
}

pub(super) fn refuse(client: &UnixStream, reason: &str) {
    let _ = send(client, Err(Refusal::Failed(reason.to_owned())));
}

/// Returns the last reply, if there is one that has not been sent.
fn execute(
    service: &dyn Service,
    request: Request,
    client: &UnixStream,
) -> Result<Option<Response>, Refusal> {
    let started = |run: Triggered, wait: bool| {
        let _ = send(client, Ok(Response::Triggered(run.clone())));
        while wait && !has_hung_up(client) {
            if let Some(end) = service.wait(&run, HANGUP_CHECK_INTERVAL)? {
                return Ok(Some(Response::Ended(end)));
            }
        }
        Ok(None)
    };
    Ok(Some(match request {
        Request::Status => Response::Status(Box::new(service.status()?)),
        Request::History(query) => Response::History(service.history(&query)?),
        Request::Logs(query) => {
            service.logs(&query, &mut |items| {
                let is_there = match items.is_empty() {
                    true => !has_hung_up(client),
                    false => send(client, Ok(Response::Logs(items))).is_ok(),
                };
                if is_there { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            return Ok(None);
        }
        Request::Trigger { job, wait } => {
            return started(service.trigger(&job, BTreeMap::new())?, wait);
        }
        Request::TriggerWith { job, params, wait } => {
            return started(service.trigger(&job, params)?, wait);
        }
        Request::Rerun { run, wait } => return started(repair::rerun(service, run)?, wait),
        Request::Backfill(request) => Response::Backfill(repair::backfill(service, &request)?),
        Request::Progress { job, id } => Response::Progress(repair::progress(service, &job, id)?),
        Request::Watermark { job, set } => {
            Response::Watermark(repair::watermark(service, &job, set.as_deref())?)
        }
        Request::Cancel { job } => Response::Cancelled { runs: service.cancel(&job)? },
        Request::Pause { job, duration } => {
            Response::Paused { until: service.pause(&job, duration)? }
        }
        Request::Resume { job } => Response::Resumed { was_paused: service.resume(&job)? },
        Request::Dashboard => Response::Dashboard { link: service.dashboard()? },
        Request::Reload => Response::Reloaded(service.reload()?),
        Request::Restart => service.restart().map(|()| Response::Restarting)?,
        Request::RestartOutcome => {
            service.restart_outcome()?.map_or(Response::Restarting, Response::Restarted)
        }
        Request::Stop { now } => service.stop(now).map(|()| Response::Stopping)?,
    }))
}

fn send(client: &UnixStream, reply: Result<Response, Refusal>) -> io::Result<()> {
    let mut line = BufWriter::with_capacity(32 << 10, client);
    serde_json::to_writer(&mut line, &reply)?;
    line.write_all(b"\n")?;
    line.flush()
}

fn has_hung_up(client: &UnixStream) -> bool {
    let mut polled = [PollFd::new(client, PollFlags::empty())];
    poll(&mut polled, Some(Duration::ZERO));
    !polled[0].revents().is_empty()
}
