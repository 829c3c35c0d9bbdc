//! Prints each figure beside its baseline and its target, and counts the misses.

use std::fmt::Display;
use std::process::ExitCode;
use std::thread::available_parallelism;

use crate::samples::Samples;

/// A label and its timings.
pub type Timed<'a> = (&'a str, &'a Samples);

/// A bound on a ratio of medians.
#[derive(Clone, Copy)]
pub enum Target {
    /// The baseline takes at least this many times as long.
    Faster(f64),
    /// The measured operation takes at most this many times as long as the baseline.
    Within(f64),
    /// The ratio is only reported.
    None,
}

#[derive(Default)]
pub struct Report {
    met: u32,
    missed: u32,
}

impl Report {
    pub fn start() -> Self {
        let build = if cfg!(debug_assertions) { "debug" } else { "release" };
        let cores = available_parallelism().map_or(0, usize::from);
        println!("A {build} build on {cores} cores. Times are medians, with their range.");
        Self::default()
    }

    /// Prints a figure that has no target.
    pub fn figure(&mut self, label: &str, value: impl Display) {
        println!("  {label:<48} {value}");
    }

    /// Prints a figure with its target, and counts whether the target is met.
    pub fn judge(&mut self, label: &str, value: impl Display, target: impl Display, is_met: bool) {
        *if is_met { &mut self.met } else { &mut self.missed } += 1;
        let verdict = if is_met { "ok" } else { "MISSED" };
        self.figure(label, format!("{value}; target {target}: {verdict}"));
    }

    pub fn compare(&mut self, (label, ours): Timed, (other, baseline): Timed, target: Target) {
        self.figure(label, ours);
        self.figure(other, baseline);
        let (slower, faster) = (ours.over(baseline), baseline.over(ours));
        let as_long = format!("{slower:.2} times as long");
        match target {
            Target::Faster(least) => {
                let as_fast = format!("{faster:.2} times as fast");
                self.judge("  ratio", as_fast, format!("at least {least}"), faster >= least);
            }
            Target::Within(most) => {
                self.judge("  ratio", as_long, format!("at most {most}"), slower <= most);
            }
            Target::None => self.figure("  ratio", as_long),
        }
    }

    pub fn memory(&mut self, label: &str, bytes: u64, limit_mib: u64) {
        let value = format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        self.judge(label, value, format!("at most {limit_mib} MiB"), bytes <= limit_mib << 20);
    }

    pub fn conclude(self) -> ExitCode {
        println!("\nTargets: {} met, {} missed.", self.met, self.missed);
        ExitCode::from(u8::from(self.missed > 0))
    }
}
