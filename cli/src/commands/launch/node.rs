//! Adds Node to the runtime, for a harness that is a script.

use dynocap_proto::v1::RuntimeSpec;
use dynocap_runtime::RuntimeName;

use crate::options::source::Origin;

/// Adds Node to a built-in runtime that lacks it. A runtime that the user defined is not changed.
pub fn add_node(runtime: &mut RuntimeSpec, origin: &Origin) {
    let has = |file: &str| matches!(origin, Origin::Directory(at) if at.join(file).is_file());
    let detected = dynocap_runtime::detect(has);
    let is_named = !runtime.name.is_empty();
    let name = if is_named { &runtime.name } else { detected.as_str() };
    if !runtime.image.is_empty() || runtime.packages.iter().any(|it| it.starts_with("nodejs")) {
        return;
    }
    match name.split(':').next() {
        Some("shell") if !is_named => runtime.name = "node:24".into(),
        Some("shell" | RuntimeName::MINIMAL | "python" | "go") => {
            runtime.packages.push("nodejs=24".into())
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_is_added_to_the_built_in_runtimes_that_lack_it() {
        let cases = [
            ("README.md", "", "node:24", false),
            ("package.json", "", "", false),
            ("pyproject.toml", "", "", true),
            ("package.json", "go:1.26", "go:1.26", true),
            ("README.md", "shell:1", "shell:1", true),
            ("go.mod", "mine:1", "mine:1", false),
        ];
        for (file, given, name, is_added) in cases {
            let project = tempfile::tempdir().unwrap();
            std::fs::write(project.path().join(file), "").unwrap();
            let mut runtime = RuntimeSpec { name: given.into(), ..Default::default() };
            add_node(&mut runtime, &Origin::Directory(project.path().into()));
            assert_eq!((&*runtime.name, runtime.packages == ["nodejs=24"]), (name, is_added));
        }
    }
}
