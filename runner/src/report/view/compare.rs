//! Pairs the cells of two runs, and tests each pair as `dynobox compare` does. Baselines are left
//! out.

use super::{CellRef, RunView};
use crate::report::compare::{ChangeTest, pair, test_changes};

pub struct RunComparison<'a> {
    /// The pairs, with the most alarming change first.
    pub pairs: Vec<CellPair<'a>>,
    pub only_before: Vec<CellRef<'a>>,
    pub only_after: Vec<CellRef<'a>>,
    /// Whether the runs have enough iterations for any change to be significant.
    pub can_tell: bool,
}

pub struct CellPair<'a> {
    pub before: CellRef<'a>,
    pub after: CellRef<'a>,
    pub test: ChangeTest,
}

impl<'a> RunComparison<'a> {
    pub fn new(before: &'a RunView, after: &'a RunView) -> Self {
        let [mut old, mut new] = [before, after]
            .map(|run| Vec::from_iter(run.cells().filter(|it| !it.cell.is_baseline)));
        let scenario = |&CellRef { dyno, scenario, .. }: &CellRef<'a>| {
            (&dyno.target, &dyno.key, &scenario.key)
        };
        let harness_id = |place: &CellRef<'a>| place.cell.harness.split(" · ").next();
        let mut pairs = pair(&mut old, &mut new, |it| (scenario(it), &it.cell.harness));
        pairs.extend(pair(&mut old, &mut new, |it| (scenario(it), harness_id(it))));
        pairs.extend(pair(&mut old, &mut new, scenario));

        let counts = |place: &CellRef| (place.cell.passed(), place.cell.jobs.len());
        let (tests, can_tell) = test_changes(&Vec::from_iter(
            pairs.iter().map(|(old, new)| (counts(old), counts(new))),
        ));
        let pairs = pairs.into_iter().zip(tests);
        let mut pairs =
            Vec::from_iter(pairs.map(|((before, after), test)| CellPair { before, after, test }));
        pairs.sort_by_key(|pair| pair.test.change as u8);
        Self { pairs, only_before: old, only_after: new, can_tell }
    }
}
