//! Statistics on pass counts, and on paired differences.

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

/// With fewer pairs than this, even a difference in the same direction in every pair has a chance of
/// over 5%.
pub const MIN_PAIRS: usize = 6;

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The sample standard deviation, or 0 for a single value.
pub(crate) fn deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (squares / (values.len().max(2) - 1) as f64).sqrt()
}

/// The 97.5th percentile of Student's t distribution, by the Cornish-Fisher expansion. From 5 degrees
/// of freedom on, its error is below 0.001.
fn t_percentile(degrees: f64) -> f64 {
    let terms = [
        (Z.powi(3) + Z) / 4.0,
        (5.0 * Z.powi(5) + 16.0 * Z.powi(3) + 3.0 * Z) / 96.0,
        (3.0 * Z.powi(7) + 19.0 * Z.powi(5) + 17.0 * Z.powi(3) - 15.0 * Z) / 384.0,
        (79.0 * Z.powi(9) + 776.0 * Z.powi(7) + 1482.0 * Z.powi(5)
            - 1920.0 * Z.powi(3)
            - 945.0 * Z)
            / 92160.0,
    ];
    Z + terms.iter().rfold(0.0, |rest, term| (term + rest) / degrees)
}

/// The 95% t interval of the mean of paired differences. `None` for fewer than [`MIN_PAIRS`].
pub(crate) fn paired_interval(differences: &[f64]) -> Option<(f64, f64)> {
    let (n, mean) = (differences.len() as f64, mean(differences));
    let spread = || t_percentile(n - 1.0) * deviation(differences) / n.sqrt();
    (differences.len() >= MIN_PAIRS).then(|| (mean - spread(), mean + spread()))
}

/// Like [`paired_interval`], for differences between two rates. Equal differences would give an
/// interval with no width, so this adds Agresti and Min's pseudo-observations: half a pair at each
/// extreme, and one pair with no difference.
pub(crate) fn paired_rate_interval(differences: &[f64]) -> Option<(f64, f64)> {
    let n = differences.len() as f64 + 2.0;
    let centre = differences.iter().sum::<f64>() / n;
    let variance = (differences.iter().map(|it| it * it).sum::<f64>() + 1.0) / n - centre * centre;
    let spread = t_percentile(n - 1.0) * (variance / n).sqrt();
    (differences.len() >= MIN_PAIRS)
        .then(|| ((centre - spread).max(-1.0), (centre + spread).min(1.0)))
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

    /// The expected percentiles come from a table of the t distribution.
    #[test]
    fn a_paired_interval_is_students() {
        for (degrees, expected) in [(5.0, 2.5706), (10.0, 2.2281), (30.0, 2.0423), (1000.0, 1.9623)]
        {
            assert!((t_percentile(degrees) - expected).abs() < 0.001, "{degrees}");
        }
        let (low, high) = paired_interval(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
        assert!((low - 1.537).abs() < 0.001 && (high - 5.463).abs() < 0.001);
        assert_eq!(paired_interval(&[1.0; 5]).or(paired_rate_interval(&[1.0; 5])), None);
    }

    /// Adds up the chance of every outcome in which two arms with the same true rate look different.
    #[test]
    fn two_equal_arms_seem_to_differ_in_under_five_percent_of_runs() {
        let ln_factorial = |n: usize| (1..=n).map(|k| (k as f64).ln()).sum::<f64>();
        for (pairs, rate) in (MIN_PAIRS..=40).flat_map(|n| [0.05, 0.2, 0.5].map(|rate| (n, rate))) {
            let (differs, mut wrong) = (rate * (1.0 - rate), 0.0_f64);
            for (wins, losses) in (0..=pairs).flat_map(|w| (0..=pairs - w).map(move |l| (w, l))) {
                let ties = pairs - wins - losses;
                let differences = [vec![1.0; wins], vec![-1.0; losses], vec![0.0; ties]].concat();
                let (low, high) = paired_rate_interval(&differences).unwrap();
                let ways = ln_factorial(pairs)
                    - [wins, losses, ties].map(ln_factorial).iter().sum::<f64>();
                let chance = f64::powi(differs, (wins + losses) as i32)
                    * f64::powi(1.0 - 2.0 * differs, ties as i32);
                wrong += if low > 0.0 || high < 0.0 { ways.exp() * chance } else { 0.0 };
            }
            assert!(wrong < 0.05, "{pairs} pairs at {rate}: {wrong}");
        }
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
