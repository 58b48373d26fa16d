//! Waiting for signals and for steps of the wall clock, in one `poll`.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::sys::clock_steps::ClockSteps;
use crate::sys::descriptors;

pub struct SystemEvents {
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
    clock_steps: ClockSteps,
}

impl SystemEvents {
    /// Installs handlers for `signals`. One that comes before [`Self::wait`] is kept until then.
    pub fn listen(signals: &[i32]) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let signals = SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?;
        Ok(Self { signals, clock_steps: ClockSteps::watch()? })
    }

    /// Blocks until there is an event to take, `other` is readable, or `timeout` has passed.
    pub fn wait(&self, other: Option<BorrowedFd>, timeout: Option<Duration>) {
        let mut watched = vec![
            PollFd::new(self.signals.get_read(), PollFlags::IN),
            PollFd::new(&self.clock_steps, PollFlags::IN),
        ];
        watched.extend(other.map(|other| PollFd::from_borrowed_fd(other, PollFlags::IN)));
        descriptors::poll(&mut watched, timeout);
    }

    pub fn take_clock_step(&mut self) -> bool {
        self.clock_steps.take()
    }

    pub fn take_signals(&mut self) -> impl Iterator<Item = libc::siginfo_t> + use<> {
        self.signals.pending()
    }
}
