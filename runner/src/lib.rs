//! Loads, runs, judges and reports dynos.
//!
//! [`dyno`] compiles files to scenarios, and [`plan`] turns those into [`job`]s. [`execute`] runs
//! one job at a [`site`] and yields a [`evidence`]. `judge` makes verdicts of that alone, [`redact`] then
//! removes the secrets, and [`report`] shows the rest. [`run`] does so for a whole plan.

mod address;
pub mod dyno;
pub mod evidence;
mod json;
pub mod judge;
pub mod plan;
pub mod redact;
pub mod replay;
pub mod report;
pub mod run;
pub mod text;
pub mod tls;
pub mod token;

/// Runs work that blocks off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
