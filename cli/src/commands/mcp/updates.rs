//! Collects the steps and warnings of one tool call.

use std::sync::{Arc, Mutex};

use dynocap_client::Update;

use crate::output::safe;

/// The server gives each tool call one of these, as an extension of the request.
#[derive(Clone, Default)]
pub struct Updates(Arc<Mutex<Collected>>);

#[derive(Default)]
struct Collected {
    step: Option<String>,
    warnings: Vec<String>,
}

impl Updates {
    pub fn add(&self, update: Update) {
        let mut collected = self.0.lock().unwrap();
        match update {
            Update::Progress(progress) => collected.step = Some(safe::line(progress.step)),
            Update::InteractiveStep(step) => collected.step = Some(safe::line(step)),
            Update::Warning(warning) => collected.warnings.push(warning),
        }
    }

    /// The most recent step.
    pub fn step(&self) -> Option<String> {
        self.0.lock().unwrap().step.clone()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.lock().unwrap().warnings.clone()
    }
}
