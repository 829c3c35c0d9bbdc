//! Signs of life for a CI log, which has no live view while a first run prepares its runtime.

use std::collections::HashSet;

use super::{Progress, Reporter};

/// Writes each step to stderr once, however many jobs take it.
#[derive(Default)]
pub struct Steps(HashSet<String>);

impl Reporter for Steps {
    fn progress(&mut self, _job: usize, progress: Progress) {
        if let Progress::Note(step) = progress
            && self.0.insert(step.clone())
        {
            crate::text::note(&step);
        }
    }
}
