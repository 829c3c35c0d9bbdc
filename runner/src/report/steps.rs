//! Progress messages for a CI log, which would otherwise be silent while a first run prepares its
//! runtime.

use std::collections::HashSet;

use super::{Progress, Reporter};

/// Writes each step to stderr once, even if several jobs report the step.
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
