//! What a job's sandbox may reach.

use dynocap_client::v1;
use dynocap_harness::Access;
use dynocap_harness::network::for_models;

use crate::address::{host_pattern, is_loopback};
use crate::dyno::ScenarioSpec;

/// Returns the `user`'s network settings, with the model's hosts and the scenario's endpoints
/// allowed.
pub fn spec(user: &v1::NetworkSpec, scenario: &ScenarioSpec, access: &[Access]) -> v1::NetworkSpec {
    let mut spec = for_models(user, access);
    if spec.mode() == v1::NetworkMode::Filtered {
        let urls = scenario.endpoints.iter().map(|endpoint| &endpoint.url);
        let real = urls.filter(|url| !is_loopback(url) && !scenario.is_mocked(url));
        spec.allow.extend(real.map(host_pattern));
    }
    spec
}
