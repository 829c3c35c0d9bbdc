//! Captures a command's result, warnings and progress for the MCP server, instead of printing them.
//!
//! A relay is local to a Tokio task, so that commands can run concurrently.

use std::mem;
use std::sync::{Arc, Mutex};

use serde_json::Value;

tokio::task_local! {
    static CURRENT: Relay;
}

#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<Output>>);

#[derive(Default)]
struct Output {
    step: Option<String>,
    warnings: Vec<String>,
    result: Value,
}

impl Relay {
    /// The current Tokio task's relay, if any.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Runs `work` with its output captured by this relay.
    pub async fn around<T>(&self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    pub fn step(&self) -> Option<String> {
        self.0.lock().unwrap().step.clone()
    }

    pub fn set_step(&self, step: &str) {
        self.0.lock().unwrap().step = Some(step.to_owned());
    }

    pub fn warn(&self, warning: &str) {
        self.0.lock().unwrap().warnings.push(warning.to_owned());
    }

    pub fn set_result(&self, result: Value) {
        self.0.lock().unwrap().result = result;
    }

    /// Removes and returns the result and the warnings.
    pub fn take(&self) -> (Value, Vec<String>) {
        let Output { result, warnings, .. } = mem::take(&mut *self.0.lock().unwrap());
        (result, warnings)
    }
}
