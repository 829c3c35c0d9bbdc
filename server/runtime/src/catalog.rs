//! The built-in runtimes, as data.

use crate::RuntimeName;

pub(crate) struct Definition {
    pub name: &'static str,
    /// conda-forge match specs.
    pub packages: &'static [&'static str],
    /// Commands that must succeed in the guest before the runtime is published.
    pub checks: &'static [&'static str],
    pub env: &'static [&'static str],
    /// Files at a project's root that select this runtime. The first matching definition wins.
    pub markers: &'static [&'static str],
    /// The runtime to suggest if the channel lacks this version.
    pub alternative: Option<&'static str>,
}

/// The base runtime, which every runtime built from packages includes.
const SHELL: Definition = Definition {
    name: RuntimeName::SHELL,
    packages: &[
        "bash",
        "ca-certificates",
        "coreutils",
        "curl",
        "diffutils",
        "findutils",
        "gawk",
        "git",
        "grep",
        "gzip",
        "less",
        // Native programs from npm and Python wheels expect the system to have these two libraries.
        "libgcc",
        "libstdcxx",
        "make",
        "openssh",
        "patch",
        "procps-ng",
        "ripgrep",
        "sed",
        "tar",
        "unzip",
        "which",
        "xz",
    ],
    checks: &["git --version", "ssh -V", "curl --version", "rg --version", "mke2fs -V"],
    env: &["LANG=C.UTF-8", "SHELL=/bin/bash"],
    markers: &[],
    alternative: None,
};

// The check script already runs npm, uv and go to ask for their package index, so `checks` only
// tests that they exist.
const NODE: Definition = Definition { checks: &["command -v npm"], env: &[], ..SHELL };
const GO: Definition = Definition { checks: &["command -v go"], env: &[], ..SHELL };

/// The runtime and the package for a request that needs Node and names no version of it.
pub(crate) const NODE_RUNTIME: &str = "node:24";
pub(crate) const NODE_PACKAGE: &str = "nodejs=24";

const BUILT_IN: &[Definition] = &[
    Definition {
        name: NODE_RUNTIME,
        packages: &[NODE_PACKAGE],
        markers: &["package.json"],
        ..NODE
    },
    Definition { name: "node:22", packages: &["nodejs=22"], ..NODE },
    Definition {
        name: "python:3.14",
        packages: &["python=3.14", "python_abi=3.14=*_cp314", "pip", "uv"],
        checks: &["python -ISc pass", "command -v uv"],
        // uv's cache and the project are on different mounts, so uv cannot hard-link between them.
        env: &["UV_LINK_MODE=copy"],
        markers: &["pyproject.toml", "uv.lock", "requirements.txt", "setup.py", "Pipfile"],
        alternative: None,
    },
    Definition {
        name: "go:1.27",
        packages: &["go-nocgo=1.27"],
        markers: &["go.mod"],
        alternative: Some("go:1.26"),
        ..GO
    },
    Definition { name: "go:1.26", packages: &["go-nocgo=1.26"], ..GO },
    Definition { packages: &[], checks: &[], env: &[], ..SHELL },
];

pub(crate) fn built_in(name: &RuntimeName) -> Option<&'static Definition> {
    BUILT_IN.iter().find(|definition| definition.name == name.base())
}

/// Whether `name` is a built-in runtime itself, and not a variant of one.
pub(crate) fn has(name: &RuntimeName) -> bool {
    built_in(name).is_some_and(|definition| definition.name == name.as_str())
}

/// Whether users may define `name`. The definition of a built-in runtime or a variant is fixed.
pub(crate) fn is_definable(name: &RuntimeName) -> bool {
    name.base() == name.as_str() && built_in(name).is_none()
}

pub(crate) fn supported() -> String {
    BUILT_IN.iter().map(|definition| definition.name).collect::<Vec<_>>().join(", ")
}

/// Returns the field that `list` selects from `SHELL`, followed by that field of the runtime
/// `name`.
pub(crate) fn collect(
    name: &RuntimeName,
    list: impl Fn(&Definition) -> &'static [&'static str],
) -> Vec<String> {
    let rows = std::iter::once(&SHELL).chain(built_in(name));
    rows.flat_map(list).map(|&item| item.to_owned()).collect()
}

/// Chooses a project's runtime from the files at the project's root.
pub fn detect(has_root_file: impl Fn(&str) -> bool) -> RuntimeName {
    let found = BUILT_IN.iter().find(|row| row.markers.iter().any(|file| has_root_file(file)));
    RuntimeName::built_in(found.unwrap_or(&SHELL).name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_of_a_project_select_its_runtime() {
        let cases: [(&[&str], &str); 6] = [
            (&["package.json", "pyproject.toml", "go.mod"], "node:24"),
            (&["uv.lock", "go.mod"], "python:3.14"),
            (&["Pipfile"], "python:3.14"),
            (&["go.mod"], "go:1.27"),
            (&["Cargo.toml"], "shell:1"),
            (&[], "shell:1"),
        ];
        for (files, expected) in cases {
            assert_eq!(detect(|file| files.contains(&file)).as_str(), expected);
        }
    }
}
