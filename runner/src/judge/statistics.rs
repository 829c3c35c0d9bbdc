//! Statistics on pass counts.

/// The standard normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// The share of runs that passed, or 0 if there were no runs.
pub fn rate(passed: usize, total: usize) -> f64 {
    passed as f64 / total.max(1) as f64
}

/// The 95% Wilson score interval of the true rate.
pub(crate) fn wilson(passed: usize, total: usize) -> (f64, f64) {
    let (k, n) = (passed as f64, total as f64);
    let spread = Z * (k * (1.0 - rate(passed, total)) + Z * Z / 4.0).sqrt();
    let bound = |offset: f64| (k + Z * Z / 2.0 + offset) / (n + Z * Z);
    // The bounds are set exactly at the extremes, because rounding would leave them slightly off 0
    // and 1.
    let low = if passed == 0 { 0.0 } else { bound(-spread) };
    (low, if passed == total { 1.0 } else { bound(spread) })
}

/// pass@k: the chance that at least one of `k` runs passed, when the runs are drawn from the
/// `total` without replacement. `k` is at most `total`.
pub(crate) fn pass_at_k(passed: usize, total: usize, k: usize) -> f64 {
    1.0 - pass_hat_k(total - passed, total, k)
}

/// pass^k: the chance that all of `k` runs passed, when the runs are drawn from the `total` without
/// replacement. `k` is at most `total`.
pub(crate) fn pass_hat_k(passed: usize, total: usize, k: usize) -> f64 {
    (0..k).map(|drawn| rate(passed.saturating_sub(drawn), total.saturating_sub(drawn))).product()
}

/// The one-sided p-value of Fisher's exact test that `after` has a lower true rate than `before`.
/// Each argument is a count of passes and a count of runs.
pub(crate) fn fisher_lower(before: (usize, usize), after: (usize, usize)) -> f64 {
    let (passes, runs) = (before.0 + after.0, before.1 + after.1);
    // The calculation uses logarithms, because the binomial coefficients of a thousand runs
    // overflow.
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

/// Applies Holm's correction for multiple comparisons. The results are in the order of `p_values`.
pub(crate) fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut highest) = (p_values.to_vec(), 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max(p_values[index] * (p_values.len() - rank) as f64);
        adjusted[index] = highest.min(1.0);
    }
    adjusted
}

/// Whether a p-value is at most 0.05. The tolerance keeps rounding from rejecting a p-value of
/// exactly 1/20.
pub(crate) fn is_significant(p_value: f64) -> bool {
    p_value <= 0.05 + 1e-10
}

/// Formats a share such as "80%" or "97.8%". Only exactly 0 and 1 are shown as 0% and 100%.
pub fn percent(share: f64) -> String {
    let tenths = (share * 1000.0).round();
    let tenths = if share > 0.0 && share < 1.0 { tenths.clamp(1.0, 999.0) } else { tenths };
    format!("{}%", tenths / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(value: f64, expected: f64) {
        assert!((value - expected).abs() < 1e-9, "{value} is not {expected}");
    }

    /// The expected values come from SciPy's `binomtest(k, n).proportion_ci(method="wilson")`.
    #[test]
    fn intervals_agree_with_scipy() {
        for (passed, total, low, high) in [
            (8, 10, 0.4901624715, 0.9433178485),
            (0, 5, 0.0, 0.4344824648),
            (5, 5, 0.5655175352, 1.0),
            (1, 3, 0.0614919447, 0.7923403992),
            (9990, 10_000, 0.9981600556, 0.9994567140),
        ] {
            assert_near(wilson(passed, total).0, low);
            assert_near(wilson(passed, total).1, high);
        }
    }

    #[test]
    fn tries_agree_with_a_count_of_every_draw() {
        assert_near(pass_at_k(8, 10, 2), 44.0 / 45.0);
        assert_near(pass_hat_k(8, 10, 2), 28.0 / 45.0);
        for (passed, k) in (0..=8).flat_map(|passed| (1..=8).map(move |k| (passed, k))) {
            let draws = || (0_u32..256).filter(|draw| draw.count_ones() as usize == k);
            let share = |count: usize| count as f64 / draws().count() as f64;
            let passes = (1 << passed) - 1;
            assert_near(
                pass_at_k(passed, 8, k),
                share(draws().filter(|d| d & passes != 0).count()),
            );
            assert_near(
                pass_hat_k(passed, 8, k),
                share(draws().filter(|d| d & !passes == 0).count()),
            );
        }
    }

    /// The expected values come from SciPy's `fisher_exact([after, before], alternative="less")`.
    #[test]
    fn p_values_agree_with_scipy() {
        for (before, after, expected) in [
            ((10, 10), (3, 10), 0.0015479876),
            ((9, 10), (5, 10), 0.0704334365),
            ((5, 10), (9, 10), 0.9945820433),
            ((19, 20), (2, 7), 0.0014425188),
            ((0, 4), (0, 4), 1.0),
            ((9000, 10_000), (8900, 10_000), 0.0111894374),
        ] {
            assert_near(fisher_lower(before, after), expected);
        }
        assert!(is_significant(fisher_lower((3, 3), (0, 3))));
    }

    #[test]
    fn holm_steps_down_and_keeps_the_order() {
        let adjusted = holm(&[0.04, 0.01, 0.9, 0.03, 0.6]);
        adjusted.into_iter().zip([0.12, 0.05, 1.0, 0.12, 1.0]).for_each(|(a, b)| assert_near(a, b));
    }

    #[test]
    fn only_certainty_is_shown_as_such() {
        assert_eq!(
            [0.0, 1e-9, 0.8, 0.9999, 1.0].map(percent),
            ["0%", "0.1%", "80%", "99.9%", "100%"]
        );
    }
}
