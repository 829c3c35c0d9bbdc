//! What counts of passes say, as plain functions of those counts.

/// The standard normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// The share of runs that passed; 0 without runs.
pub fn rate(passed: usize, total: usize) -> f64 {
    passed as f64 / total.max(1) as f64
}

/// The 95% Wilson score interval of the true rate.
pub fn wilson(passed: usize, total: usize) -> (f64, f64) {
    let (k, n) = (passed as f64, total as f64);
    let spread = Z * (k * (1.0 - rate(passed, total)) + Z * Z / 4.0).sqrt();
    let bound = |offset: f64| (k + Z * Z / 2.0 + offset) / (n + Z * Z);
    // Rounding would leave the ends a hair from 0 and 1.
    let low = if passed == 0 { 0.0 } else { bound(-spread) };
    (low, if passed == total { 1.0 } else { bound(spread) })
}

/// pass@k: the chance that at least one of `k` runs, drawn from these, passed. `k` is at most `total`.
pub fn pass_at_k(passed: usize, total: usize, k: usize) -> f64 {
    1.0 - pass_hat_k(total - passed, total, k)
}

/// pass^k: the chance that all of `k` runs, drawn from these, passed. `k` is at most `total`.
pub fn pass_hat_k(passed: usize, total: usize, k: usize) -> f64 {
    (0..k).map(|drawn| rate(passed.saturating_sub(drawn), total.saturating_sub(drawn))).product()
}

/// The one-sided p-value of Fisher's exact test that `after` has a lower true rate than `before`.
/// Each is a count of passes and a count of runs.
pub fn fisher_lower(before: (usize, usize), after: (usize, usize)) -> f64 {
    let (passes, runs) = (before.0 + after.0, before.1 + after.1);
    // Logarithms, because the binomial coefficients of a thousand runs overflow.
    let mut ln_factorial = vec![0.0];
    (1..=runs).for_each(|n| ln_factorial.push(ln_factorial[n - 1] + (n as f64).ln()));
    let ln_choose = |n: usize, k: usize| ln_factorial[n] - ln_factorial[k] - ln_factorial[n - k];
    let chance = |k: usize| {
        (ln_choose(after.1, k) + ln_choose(before.1, passes - k) - ln_choose(runs, passes)).exp()
    };
    match after.0 == passes.min(after.1) {
        true => 1.0,
        false => (passes.saturating_sub(before.1)..=after.0).map(chance).sum::<f64>().min(1.0),
    }
}

/// Holm's correction of p-values for their number, in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut highest) = (p_values.to_vec(), 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max(p_values[index] * (p_values.len() - rank) as f64);
        adjusted[index] = highest.min(1.0);
    }
    adjusted
}

/// Whether a p-value is at most 0.05. Rounding must not decide for one that is exactly 1/20.
pub fn is_significant(p_value: f64) -> bool {
    p_value <= 0.05 + 1e-10
}

/// Such as "80%" or "97.8%". Only certainty is shown as 0% or 100%.
pub fn percent(share: f64) -> String {
    let tenths = (share * 1000.0).round();
    let tenths = if share > 0.0 && share < 1.0 { tenths.clamp(1.0, 999.0) } else { tenths };
    format!("{}%", tenths / 10.0)
}
