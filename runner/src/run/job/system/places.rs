//! What a path in a sandbox is used for, judged by its name. Every path is absolute.

use dynocap_harness::HOME;

const SYSTEM: &[&str] = &["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64"];
const PYTHON_SITES: &[&str] = &["site-packages", "dist-packages"];
/// The system's directories that installers add entries to.
const PREFIXES: &[&str] = &["/opt", "/usr", "/usr/local"];
const BELOW_PREFIX: &[&str] =
    &["bin", "sbin", "lib", "lib64", "libexec", "lib/pkgconfig", "lib/cmake"];
/// The system's directories that installers add files to at any depth, by name.
const SHARED: &[&str] = &["share", "include", "gems", "bundle", "registry", "site_perl", "library"];
/// The settings that tools look for in every directory above a project.
const INHERITED: &[&str] = &[
    "conftest.py",
    "pytest.ini",
    "pytest.toml",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "uv.toml",
    "ruff.toml",
    "mypy.ini",
    "package.json",
    "pnpm-workspace.yaml",
    "tsconfig.json",
    "bunfig.toml",
    "deno.json",
    "go.mod",
    "go.work",
    "Cargo.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    "Gemfile",
    "Rakefile",
    "justfile",
];
/// Modules of other systems, which Python's standard library tries to import on Linux too.
const FOREIGN_MODULES: &[&str] =
    &["_scproxy", "_winapi", "_wmi", "java", "msvcrt", "nt", "vms_lib", "winreg"];
/// The endings of files that record what happened, and configure nothing.
const RECORDS: &[&str] = &[".pid", ".log", ".sock", ".lock", ".db", "_history", "hst", "-hsts"];

/// The directories above `path`, nearest first.
pub fn above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at.max(1)]).filter(move |up| *up != path)
}

pub fn parent(path: &str) -> &str {
    above(path).next().unwrap_or("/")
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The name up to its first dot.
pub fn stem(path: &str) -> &str {
    name(path).split('.').next().unwrap_or_default()
}

/// Whether `path` is `directory` or is below it.
pub fn is_within(path: &str, directory: &str) -> bool {
    let rest = path.strip_prefix(directory.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn has_part(path: &str, names: &[&str]) -> bool {
    path.split('/').any(|part| names.contains(&part))
}

fn below_home(path: &str) -> Vec<&str> {
    let rest = path.strip_prefix(HOME).and_then(|rest| rest.strip_prefix('/'));
    rest.map(|rest| rest.split('/').collect()).unwrap_or_default()
}

/// Whether `path` belongs to the runtime, and not to the home or to data such as `/tmp`.
pub fn is_system(path: &str) -> bool {
    SYSTEM.iter().any(|root| is_within(path, root))
}

/// Whether `path` is in a directory of Node's or Python's packages.
pub fn is_in_packages(path: &str) -> bool {
    has_part(path, &["node_modules"]) || has_part(path, PYTHON_SITES)
}

pub fn is_python_site(directory: &str) -> bool {
    PYTHON_SITES.contains(&name(directory))
}

/// Whether `path` is the directory of Python's per-user packages, or leads to it.
pub fn leads_to_user_site(path: &str) -> bool {
    match below_home(path)[..] {
        [".local", "lib"] => true,
        [".local", "lib", python] | [".local", "lib", python, "site-packages"] => {
            python.starts_with("python")
        }
        _ => false,
    }
}

/// Whether `path` is compiled code that a tool runs in place of the source, and can make again.
pub fn is_cache(path: &str) -> bool {
    has_part(path, &["__pycache__"])
        || is_within(path, "/tmp/node-compile-cache")
        || matches!(below_home(path)[..], [".cache", "go-build", ..])
}

/// Whether installing a new package adds entries to this directory of the system or of packages.
pub fn takes_installs(directory: &str) -> bool {
    let own = name(directory);
    if is_in_packages(directory) {
        let is_top = directory.matches("/node_modules").count() == 1;
        let holds_modules = own == "node_modules" || own == ".bin" || own.starts_with('@');
        return is_python_site(directory) || (is_top && holds_modules);
    }
    let is_prefix = |prefix: &&str| match directory.strip_prefix(prefix) {
        Some(rest) => {
            rest.is_empty() || BELOW_PREFIX.iter().any(|it| rest.strip_prefix('/') == Some(it))
        }
        None => false,
    };
    own == "bin"
        || PREFIXES.iter().any(is_prefix)
        || (has_part(directory, SHARED) && !has_part(directory, &["git-core"]))
}

/// Whether Python runs or obeys this file as it starts.
pub fn is_python_hook(path: &str) -> bool {
    let (own, directory) = (name(path), parent(path));
    let is_beside_python = PREFIXES.contains(&directory)
        || PREFIXES.contains(&parent(directory)) && BELOW_PREFIX.contains(&name(directory));
    let is_layout = own == "pyvenv.cfg"
        || own.ends_with("._pth")
        || (own.starts_with("python") && own.ends_with(".zip"));
    let is_importable = is_python_site(directory) || !is_in_packages(path);
    (is_python_site(directory) && FOREIGN_MODULES.contains(&stem(path)))
        || (is_beside_python && (is_layout || own == "pip.conf"))
        || (is_importable && ["sitecustomize", "usercustomize"].contains(&stem(path)))
}

/// Whether a file configures programs that run in `work_dir`.
pub fn is_setting(path: &str, work_dir: &str) -> bool {
    let own = name(path);
    if is_in_packages(path) || RECORDS.iter().any(|end| own.ends_with(end)) {
        return false;
    }
    if is_within(work_dir, parent(path)) {
        return own.starts_with('.') || own.contains(".config.") || INHERITED.contains(&own);
    }
    match below_home(path)[..] {
        [".config", "go", "telemetry", ..] => false,
        [".config" | ".git", ..] | [".gradle", "init.d", ..] => true,
        [tool, _] if tool.starts_with('.') => {
            ["config", "settings", "init", "gradle"].contains(&stem(path))
                || ["rc", ".conf", ".cfg", ".ini"].iter().any(|end| own.ends_with(end))
        }
        _ => is_system(path) && has_part(path, &["etc"]),
    }
}
