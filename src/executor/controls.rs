//! The methods that both public pools have, written once.

/// Inherent methods for a type whose `pool` field is an `Arc<Pool<_>>`.
macro_rules! pool_controls {
    () => {
        /// How many workers there are now.
        pub fn pool_size(&self) -> usize {
            self.pool.pool_size()
        }

        /// The pool's counters.
        pub fn stats(&self) -> $crate::Stats {
            self.pool.stats()
        }

        /// How many workers the pool starts before it lets tasks wait.
        pub fn core_pool_size(&self) -> usize {
            self.pool.limits().core
        }

        /// How long a surplus worker may be idle before it retires.
        pub fn keep_alive(&self) -> std::time::Duration {
            self.pool.limits().keep_alive
        }

        /// Changes the keep-alive time, also for workers that are idle now.
        pub fn set_keep_alive(&self, idle: std::time::Duration) {
            // Only sizes can be invalid.
            let _ = self.pool.resize(|limits| limits.keep_alive = idle);
        }

        /// Changes whether core workers retire after the keep-alive time.
        pub fn allow_core_thread_timeout(&self, allow: bool) {
            let _ = self.pool.resize(|limits| limits.core_times_out = allow);
        }

        /// Starts an idle worker if the pool is below its core size, and returns whether it did.
        ///
        /// # Errors
        ///
        /// If the system refuses the thread.
        pub fn prestart_core_thread(&self) -> std::io::Result<bool> {
            self.pool.prestart($crate::executor::Bound::Core)
        }

        /// Starts idle workers up to the core size, and returns how many.
        ///
        /// # Errors
        ///
        /// If the system refuses a thread.
        pub fn prestart_all_core_threads(&self) -> std::io::Result<usize> {
            let (missing, mut started) = (self.core_pool_size(), 0);
            // Bounded, because workers may be retiring as fast as they start.
            while started < missing && self.prestart_core_thread()? {
                started += 1;
            }
            Ok(started)
        }
    };
}

/// The required methods of `ExecutorService`, for the same types.
macro_rules! pool_lifecycle {
    () => {
        fn shutdown(&self) {
            self.pool.shutdown();
        }

        fn shutdown_now(&self) -> Vec<$crate::Task> {
            self.pool.shutdown_now()
        }

        fn await_termination(&self, timeout: std::time::Duration) -> bool {
            self.pool.await_termination(timeout)
        }

        fn run_state(&self) -> $crate::RunState {
            self.pool.run_state()
        }
    };
}

pub(crate) use {pool_controls, pool_lifecycle};
