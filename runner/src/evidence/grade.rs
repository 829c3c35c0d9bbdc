//! A model's grades of a job's `rubric` assertions.

use dynocap_harness::{HarnessConfig, Usage};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grading {
    pub judge: HarnessConfig,
    /// The eval's `expected_output` that the judge was shown.
    pub background: Option<String>,
    /// A statement on which the judge reached no majority has no grade.
    pub grades: Vec<Grade>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grade {
    pub statement: String,
    /// What more than half of all votes said.
    pub passed: bool,
    pub votes: Vec<Vote>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub passed: bool,
    pub reason: String,
    /// The judge's quotations that were found in the evidence. A pass has at least one.
    pub quotes: Vec<String>,
}

impl Grade {
    /// The first vote of the majority.
    pub fn deciding_vote(&self) -> Option<&Vote> {
        self.votes.iter().find(|vote| vote.passed == self.passed)
    }
}
