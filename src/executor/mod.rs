//! Running tasks on a pool of threads. `wakeups.md` explains who wakes whom.

mod builder;
mod config;
mod controls;
mod ctl;
mod fifo;
mod future;
mod invoke;
mod panic;
mod pool;
mod promise;
mod rejection;
mod service;
mod task;
mod thread_pool;
mod token;
mod worker;
mod workload;

pub use builder::Builder;
pub use config::ConfigError;
pub use ctl::RunState;
pub use fifo::QueueKind;
pub use future::TaskFuture;
pub use invoke::InvokeAnyError;
pub use panic::Panic;
pub use pool::Stats;
pub use promise::TaskError;
pub use rejection::{RejectReason, Rejected};
pub use service::{Executor, ExecutorService};
pub use task::Task;
pub use thread_pool::{Immediate, RejectionPolicy, ThreadPoolExecutor};
pub use token::{CancellationToken, Cancelled, OnCancel};
pub use workload::Workload;

pub(crate) use controls::{pool_controls, pool_lifecycle};
pub(crate) use future::QueueHandle;
pub(crate) use pool::{Bound, IdleWait, Pool, WorkQueue};
pub(crate) use promise::{Promise, PromiseTask};
pub(crate) use task::{CompactTask, Runnable};
