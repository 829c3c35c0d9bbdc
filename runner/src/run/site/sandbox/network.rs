//! What a job's sandbox may reach.

use dynocap_client::v1;
use dynocap_harness::Access;
use dynocap_harness::network::for_models;

use crate::address::{host_pattern, is_loopback};
use crate::dyno::ScenarioSpec;
use crate::replay::NO_KEY;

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

/// Returns settings that allow no network access, and that define the secret variables of the
/// recorded run.
pub fn for_replay(secret_variables: &[String]) -> v1::NetworkSpec {
    let secrets = secret_variables.iter().map(|variable| v1::Secret {
        variable: variable.clone(),
        value: NO_KEY.into(),
        hosts: vec!["replay.invalid".into()],
        ..Default::default()
    });
    let mode = v1::NetworkMode::None.into();
    v1::NetworkSpec { mode, secrets: secrets.collect(), ..Default::default() }
}

/// The variable and the value of each of the `user`'s secrets.
pub fn secrets(user: &v1::NetworkSpec) -> Vec<(String, String)> {
    let value = |secret: &v1::Secret| String::from_utf8_lossy(&secret.value).into();
    user.secrets.iter().map(|secret| (secret.variable.clone(), value(secret))).collect()
}
