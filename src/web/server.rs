//! The listening socket, its thread, the routes, and the limits on connections.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt::set_tcp_user_timeout;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::address::ListenAddress;
use super::error::ApiError;
use super::state::AppState;
use super::token::Token;
use super::{api, guard, logs, overview, page, probes};
use crate::control::Service;
use crate::sinks::metrics::Metrics;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 32 * 1024;

/// For a request's head to arrive, which also ends a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// For a client to take any more of an answer.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// How much lower than the daemon's the priority of the web threads is.
const NICENESS: i32 = 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct ListenError {
    address: SocketAddr,
    cause: io::Error,
}

/// A bound port. Clients wait in its backlog until it is served.
pub struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    token: Option<Token>,
}

impl Listener {
    pub fn bind(
        ListenAddress(address): ListenAddress,
        token: Option<Token>,
    ) -> Result<Self, ListenError> {
        let bound = std::net::TcpListener::bind(address)
            .and_then(|socket| Ok(Self { address: socket.local_addr()?, socket, token }));
        bound.map_err(|cause| ListenError { address, cause })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The link that signs in from this machine; `None` without a token.
    pub fn link(&self) -> Option<String> {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Some(format!("http://{address}/{}", self.token.as_ref()?.fragment()))
    }

    /// Serves until the process ends, which waits for no client.
    pub fn serve(self, service: Arc<dyn Service>, metrics: Arc<Metrics>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("web-call")
            .build()?;
        self.socket.set_nonblocking(true)?;
        let socket = {
            let _context = runtime.enter();
            TcpListener::from_std(self.socket)?
        };
        let app = AppState::new(service, metrics, self.token, self.address.ip().is_loopback());
        std::thread::Builder::new().name("web".into()).spawn(move || {
            // On Linux this affects only this thread and those it starts. Failure is harmless.
            let _ = rustix::process::nice(NICENESS);
            runtime.block_on(accept_loop(socket, router(Arc::new(app))));
        })?;
        Ok(())
    }
}

fn router(app: Arc<AppState>) -> Router {
    Router::new()
        .route("/", get(page::dashboard))
        .route("/healthz", get(probes::health))
        .route("/metrics", get(probes::metrics))
        .route("/api/status", get(api::status))
        .route("/api/jobs", get(api::jobs))
        .route("/api/overview", get(overview::overview))
        .route("/api/history", get(api::history))
        .route("/api/logs", get(logs::logs))
        .route("/api/trigger", post(api::trigger))
        .route("/api/rerun", post(api::rerun))
        .route("/api/backfill", get(api::progress).post(api::backfill))
        .route("/api/watermark", get(api::watermark).post(api::set_watermark))
        .route("/api/cancel", post(api::cancel))
        .route("/api/pause", post(api::pause))
        .route("/api/resume", post(api::resume))
        .fallback(async || ApiError::NoSuchPath)
        .layer(middleware::from_fn_with_state(Arc::clone(&app), guard::guard))
        .with_state(app)
}

async fn accept_loop(socket: TcpListener, router: Router) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Out of descriptors, most likely, and trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // Making the new client wait would let idle clients shut out a health check.
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve_connection(stream, router.clone())));
        // So that a burst of connections is served, and closed, as fast as it is accepted.
        tokio::task::yield_now().await;
    }
}

/// Whatever goes wrong here is the client's doing, and ends only its own connection.
async fn serve_connection(stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let _ = set_tcp_user_timeout(&stream, STALL_TIMEOUT.as_millis() as u32);
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await;
}
