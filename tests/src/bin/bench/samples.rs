//! Repeated timings of one operation.

use std::fmt;
use std::time::Duration;

/// Sorted timings. Take each timing from `Outcome::elapsed`, which covers the program's start to
/// its exit.
pub struct Samples(Vec<Duration>);

impl Samples {
    /// Times `runs` runs, after an untimed run that warms the caches.
    pub fn of(runs: usize, mut run: impl FnMut() -> Duration) -> Self {
        run();
        (0..runs).map(|_| run()).collect()
    }

    /// Times two operations alternately, so that a change in the machine's load affects both.
    pub fn side_by_side(
        runs: usize,
        mut first: impl FnMut() -> Duration,
        mut second: impl FnMut() -> Duration,
    ) -> (Self, Self) {
        let pairs: Vec<_> = (0..=runs).map(|_| (first(), second())).collect();
        let (firsts, seconds): (Vec<_>, Vec<_>) = pairs[1..].iter().copied().unzip();
        (Self::from_iter(firsts), Self::from_iter(seconds))
    }

    pub fn median(&self) -> Duration {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2
    }

    /// The ratio of this median to the median of `other`.
    pub fn over(&self, other: &Self) -> f64 {
        self.median().div_duration_f64(other.median())
    }
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        assert!(!times.is_empty(), "nothing was timed");
        times.sort();
        Self(times)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, digits, unit) =
            if self.median().as_secs() == 0 { (1e3, 1, "ms") } else { (1.0, 2, "s") };
        let [median, least, most] =
            [self.median(), self.0[0], self.0[self.0.len() - 1]].map(|t| t.as_secs_f64() * scale);
        let runs = self.0.len();
        write!(f, "{median:.digits$} {unit} ({least:.digits$} to {most:.digits$}, {runs} runs)")
    }
}
