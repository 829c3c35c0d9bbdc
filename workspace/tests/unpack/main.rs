//! The extractor of untrusted archives, with each set of options.

mod any_archive;
mod archive;
mod entries;
mod repositories;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[test]
fn random_archives_do_no_harm() {
    let seeds = std::env::var("DYNOCAP_TEST_SEEDS").map_or(2000, |text| text.parse().unwrap());
    let accepted = (0..seeds).filter(|&seed| {
        let mut input = vec![0; 9 + 4 * (seed as usize % 12)];
        StdRng::seed_from_u64(seed).fill_bytes(&mut input);
        std::panic::catch_unwind(|| any_archive::check(&input))
            .unwrap_or_else(|_| panic!("seed {seed} failed"))
    });
    let accepted = accepted.count() as u64;
    assert!((seeds / 10..seeds * 9 / 10).contains(&accepted), "{accepted} were accepted");
}
