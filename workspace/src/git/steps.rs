//! A limit on the work of matching patterns that a guest wrote.

use std::cell::Cell;

/// The steps that matching may still take. A step compares one byte or one path component. Once
/// the steps have run out, no pattern matches, so a caller with a limit must check `ran_out`.
pub struct StepBudget(Cell<u64>);

impl StepBudget {
    pub fn at_most(limit: u64) -> Self {
        Self(Cell::new(limit))
    }

    pub fn unlimited() -> Self {
        Self::at_most(u64::MAX)
    }

    pub fn ran_out(&self) -> bool {
        self.0.get() == 0
    }

    /// Counts steps, and returns whether any are left.
    pub(super) fn take(&self, count: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(count as u64));
        !self.ran_out()
    }
}
