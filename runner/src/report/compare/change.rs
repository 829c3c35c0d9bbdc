//! Pairs the cells of two runs, and tests whether their pass rates differ.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::judge::statistics::{fisher_lower, holm, is_significant};

pub const TOO_FEW_ITERATIONS: &str = "With so few iterations, not even a fall from 100% to 0% can be told from chance. Run with more --iterations.";

/// A count of passes, and a count of jobs.
type Counts = (usize, usize);

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Regressed,
    Worse,
    Improved,
    Better,
    Same,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeTest {
    pub change: Change,
    /// The one-sided p-value, in the direction of the change.
    pub p_value: f64,
    pub adjusted_p_value: f64,
}

/// Tests each pair of counts before and after. Also returns whether any pair has enough jobs for a
/// fall to be significant.
pub fn test_changes(pairs: &[(Counts, Counts)]) -> (Vec<ChangeTest>, bool) {
    let test = |p_value: fn(Counts, Counts) -> f64| {
        let raw: Vec<_> = pairs.iter().map(|&(old, new)| p_value(old, new)).collect();
        holm(&raw).into_iter().zip(raw).collect::<Vec<_>>()
    };
    let (falls, rises) = (test(fisher_lower), test(|old, new| fisher_lower(new, old)));
    let largest_falls = test(|(_, old), (_, new)| fisher_lower((old, old), (0, new)));
    let tests = pairs.iter().zip(falls).zip(rises).map(|(((before, after), fall), rise)| {
        let (was, is) = (before.0 * after.1, after.0 * before.1);
        let (change, (adjusted_p_value, p_value)) = match () {
            () if is == was => (Change::Same, fall),
            () if is < was && is_significant(fall.0) => (Change::Regressed, fall),
            () if is < was => (Change::Worse, fall),
            () if is_significant(rise.0) => (Change::Improved, rise),
            () => (Change::Better, rise),
        };
        ChangeTest { change, p_value, adjusted_p_value }
    });
    (tests.collect(), largest_falls.iter().any(|&(adjusted, _)| is_significant(adjusted)))
}

/// Removes and returns each old and new pair whose key occurs exactly once in each list.
pub fn pair<T: Clone, K: Hash + Eq>(
    old: &mut Vec<T>,
    new: &mut Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, T)> {
    let mut groups = HashMap::<K, [Vec<T>; 2]>::new();
    for (side, tallies) in [&*old, &*new].into_iter().enumerate() {
        tallies.iter().for_each(|t| groups.entry(key(t)).or_default()[side].push(t.clone()));
    }
    groups.retain(|_, sides| sides.iter().all(|side| side.len() == 1));
    old.retain(|tally| !groups.contains_key(&key(tally)));
    let paired = new.extract_if(.., |tally| groups.contains_key(&key(tally)));
    paired.map(|tally| (groups[&key(&tally)][0][0].clone(), tally)).collect()
}

pub fn format_p_value(p_value: f64) -> String {
    if p_value < 0.0001 { "p < 0.0001".into() } else { format!("p = {p_value:.4}") }
}
