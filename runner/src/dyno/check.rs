//! Validates a config for `@dynobox/sdk/compiler`. The caller is `js/check.mjs`.

use std::path::Path;

use serde_json::{Value, json};

use super::compile::{Origin, compile};
use super::load::script::decode;

/// Returns the first problem in the `encoded` config. For a valid config, returns the ids of its
/// scenarios and assertions.
pub fn check_config(encoded: &str, file: &Path, cwd: &Path) -> serde_json::Result<Value> {
    let origin = Origin { file, cwd, prefix: "", add_defaults: false };
    Ok(match compile(&decode(serde_json::from_str(encoded)?), &origin) {
        Err(problem) => json!({"field": problem.field, "message": problem.message}),
        Ok(dyno) => {
            let scenarios = dyno.scenarios.iter().map(|scenario| {
                let ids = scenario.spec.assertions.iter().map(|a| a.id.trim_start_matches("::"));
                json!({"slug": scenario.slug, "assertions": ids.collect::<Value>()})
            });
            json!({"scenarios": scenarios.collect::<Value>()})
        }
    })
}
