//! An HTTP server on loopback that answers as it is told, and keeps what it was sent.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::fixture::{Value, eventually};

#[derive(Clone, Debug)]
pub struct Received {
    pub time: Instant,
    pub path: String,
    /// In lower case.
    pub headers: String,
    pub body: String,
    pub was_accepted: bool,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    answers: Arc<Mutex<VecDeque<&'static str>>>,
}

/// In place of an answer: say nothing until the client hangs up.
pub const HANG: &str = "";

impl Receiver {
    /// Gives these answers (a status, and any headers) in turn, and then the last for ever.
    pub fn answering(answers: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let received = Arc::<Mutex<Vec<_>>>::default();
        let answers = Arc::new(Mutex::new(VecDeque::from_iter(answers.iter().copied())));
        let (log, script) = (Arc::clone(&received), Arc::clone(&answers));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, log) = (stream.unwrap(), Arc::clone(&log));
                let mut script = script.lock().unwrap();
                let answer = if script.len() > 1 { script.pop_front().unwrap() } else { script[0] };
                std::thread::spawn(move || {
                    let request = read_request(&stream, answer.starts_with('2'));
                    log.lock().unwrap().push(request);
                    let _ = match answer {
                        HANG => stream.read(&mut [0]).map(drop),
                        it => write!(stream, "HTTP/1.1 {it}\r\nContent-Length: 0\r\n\r\n"),
                    };
                });
            }
        });
        Self { url, received, answers }
    }

    pub fn working() -> Self {
        Self::answering(&["200 OK"])
    }

    pub fn down() -> Self {
        Self::answering(&["503 Down"])
    }

    pub fn come_back(&self) {
        *self.answers.lock().unwrap() = ["200 OK"].into();
    }

    /// The JSON of the requests that it has accepted, once there are `count`.
    #[track_caller]
    pub fn accepted(&self, count: usize) -> Vec<Value> {
        eventually("accepted requests", || {
            let accepted = self.all().into_iter().filter(|it| it.was_accepted);
            Some(Vec::from_iter(accepted.map(|it| it.json()))).filter(|all| all.len() >= count)
        })
    }

    pub fn all(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.all().into_iter().map(|request| request.path).collect()
    }

    #[track_caller]
    pub fn until(&self, count: usize) -> Vec<Received> {
        eventually("requests", || Some(self.all()).filter(|all| all.len() >= count))
    }
}

fn read_request(stream: &TcpStream, was_accepted: bool) -> Received {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap();
    let path = first.strip_prefix("POST ").unwrap().split(' ').next().unwrap().to_owned();
    let headers = Vec::from_iter(lines).join("\n").to_lowercase();
    let length = headers.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = String::new();
    reader.take(length.unwrap().parse().unwrap()).read_to_string(&mut body).unwrap();
    Received { time: Instant::now(), path, headers, body, was_accepted }
}
