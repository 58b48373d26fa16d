//! Reading what finished runs left in the background, on one thread for all of them.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use rustix::event::{PollFd, PollFlags};

use super::{Capture, OutputSink};
use crate::sys::descriptors::{self, Wakeup};

type OpenOutput = (Capture, Box<dyn OutputSink + Send>);

/// Keeps pipes open and read, so that a background process neither blocks nor gets `SIGPIPE`.
#[derive(Default)]
pub struct BackgroundOutput {
    reader: Mutex<Option<ReaderThread>>,
    count: Arc<AtomicUsize>,
}

struct ReaderThread {
    sender: mpsc::Sender<OpenOutput>,
    wakeup: Arc<Wakeup>,
}

impl BackgroundOutput {
    /// Each costs two descriptors, which new runs need more. `poll` also refuses to watch more
    /// descriptors than the soft limit.
    fn limit() -> usize {
        let soft = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        soft.map_or(usize::MAX, |soft| soft as usize * 2 / 5).min(2048)
    }

    /// Fails at the limit, or when the thread cannot start. The pipes are then closed.
    pub fn adopt(&self, capture: Capture, sink: Box<dyn OutputSink + Send>) -> io::Result<()> {
        let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        if self.count.load(Ordering::Relaxed) >= Self::limit() {
            return Err(io::Error::other("too many finished runs still hold their output open"));
        }
        let reader = match &mut *reader {
            Some(reader) => reader,
            empty => empty.insert(ReaderThread::start(Arc::clone(&self.count))?),
        };
        self.count.fetch_add(1, Ordering::Relaxed);
        reader.sender.send((capture, sink)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        reader.wakeup.wake();
        Ok(())
    }
}

impl ReaderThread {
    fn start(count: Arc<AtomicUsize>) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let wakeup = Arc::new(Wakeup::new()?);
        let thread_wakeup = Arc::clone(&wakeup);
        std::thread::Builder::new().name("background".into()).spawn(move || {
            let mut outputs: Vec<OpenOutput> = Vec::new();
            loop {
                thread_wakeup.reset();
                outputs.extend(receiver.try_iter());
                read_ready(&mut outputs, &thread_wakeup);
                let before = outputs.len();
                outputs.retain(|(capture, _)| capture.is_open());
                count.fetch_sub(before - outputs.len(), Ordering::Relaxed);
            }
        })?;
        Ok(Self { sender, wakeup })
    }
}

fn read_ready(outputs: &mut [OpenOutput], wakeup: &Wakeup) {
    let (places, mut watched): (Vec<_>, Vec<_>) = (outputs.iter().enumerate())
        .flat_map(|(at, (capture, _))| capture.readers().map(move |reader| (at, reader)))
        .map(|(at, (stream, fd))| ((at, stream), PollFd::from_borrowed_fd(fd, PollFlags::IN)))
        .unzip();
    watched.push(PollFd::new(wakeup, PollFlags::IN));
    descriptors::poll(&mut watched, None);

    let polled = places.into_iter().zip(watched);
    let ready: Vec<_> = polled.filter(|(_, it)| !it.revents().is_empty()).map(|it| it.0).collect();
    for (at, stream) in ready {
        let (capture, sink) = &mut outputs[at];
        if sink.has_room(stream) {
            capture.read(stream, sink.as_mut());
        }
    }
}
