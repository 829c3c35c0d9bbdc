//! Crates and modules import each other only in the order that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each top-level module, with the modules that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// Each crate, with the crates directly below it. A crate may import those, and all that they may.
const CRATES: &[(&str, &[&str])] = &[
    ("proto", &[]),
    ("guest-agent/protocol", &[]),
    ("guest-agent/seccomp", &[]),
    ("guest-agent", &["guest-agent/protocol", "guest-agent/seccomp"]),
    ("workspace/layer", &[]),
    ("workspace", &["workspace/layer"]),
    ("server/gateway", &[]),
    ("server/runtime", &["server/gateway", "workspace/layer"]),
    ("server/vz", &[]),
    (
        "server/machine",
        &["guest-agent/protocol", "guest-agent/seccomp", "server/vz", "workspace/layer"],
    ),
    ("server", &["proto", "server/gateway", "server/machine", "server/runtime", "workspace"]),
    ("client", &["guest-agent/protocol", "proto", "workspace"]),
    ("harness", &["client"]),
    ("runner/typescript", &[]),
    ("runner", &["harness", "runner/typescript"]),
    ("runner/dashboard", &["runner"]),
    ("runner/fleet", &["runner"]),
    ("cli", &["runner/dashboard", "runner/fleet", "server"]),
    ("tests", &["client"]),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// The folders of the workspace's crates.
fn members() -> Vec<String> {
    let manifest = read("Cargo.toml");
    let list = manifest.split_once("members = [").unwrap().1.split_once(']').unwrap().0;
    let members = Vec::from_iter(list.split('"').skip(1).step_by(2).map(String::from));
    assert!(members.contains(&"server".into()), "{members:?}");
    members
}

fn may_import(importer: &str, imported: &str) -> bool {
    let row = CRATES.iter().find(|(name, _)| *name == importer);
    let (_, below) = row.unwrap_or_else(|| panic!("add {importer} to CRATES"));
    below.iter().any(|&next| next == imported || may_import(next, imported))
}

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

/// A file's code without its comments and its module of tests.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    Vec::from_iter(code.lines().filter_map(|line| line.split("//").next())).join("\n")
}

/// The first name of each path at the start of `text`: `a` and `d` for `{a::{b, c}, d}`.
fn first_names(text: &str) -> Vec<&str> {
    let name_at = |start: usize| {
        text[start..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()
    };
    if !text.starts_with('{') {
        return name_at(0).into_iter().collect();
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, mark) in text.match_indices(['{', '}', ',']) {
        depth += i32::from(mark == "{") - i32::from(mark == "}");
        match (depth, mark) {
            (0, _) => break,
            (1, "{" | ",") => names.extend(name_at(at + 1)),
            _ => {}
        }
    }
    names
}

fn imports(source: &Path) -> Imports {
    // A name that lib.rs re-exports stands for the module that defines it.
    let root = code(&source.join("lib.rs"));
    let mut owners = BTreeMap::new();
    for export in
        Regex::new(r"use (?:self::|crate::)?(\w+)::([^;]+);").unwrap().captures_iter(&root)
    {
        let (_, [module, names]) = export.extract();
        owners
            .extend(names.split(|c: char| !c.is_alphanumeric() && c != '_').map(|it| (it, module)));
    }
    let from_root = Regex::new(r"\bcrate::|\b(?:super::)+").unwrap();
    let mut imports = Imports::new();
    for file in rust_files(source) {
        let relative = file.strip_prefix(source).unwrap().with_extension("");
        let path: Vec<_> =
            relative.iter().map(|it| it.to_str().unwrap()).filter(|it| *it != "mod").collect();
        if ["lib", "main", "bin"].contains(&path[0]) || path.contains(&"tests") {
            continue;
        }
        let (code, imported) = (code(&file), imports.entry(path[0].into()).or_default());
        for prefix in from_root.find_iter(&code) {
            if prefix.as_str() == "crate::" || prefix.as_str().matches("::").count() == path.len() {
                let names = first_names(&code[prefix.end()..]).into_iter();
                let modules = names.map(|name| *owners.get(name).unwrap_or(&name));
                imported.extend(modules.filter(|it| *it != path[0]).map(String::from));
            }
        }
    }
    imports
}

/// Removes modules that import none of the others, or that none of them imports, for as long as there
/// are any. Only modules in or between circles remain.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, imported| {
            imported.retain(|it| before.contains_key(it));
            !imported.is_empty() && before.values().any(|others| others.contains(module))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn a_crate_imports_only_the_crates_below_it() {
    let manifest = read("Cargo.toml");
    let by_path = Regex::new(r#"(?m)^([\w-]+) = \{ path = "(.+)" \}"#).unwrap();
    let crates = Vec::from_iter(by_path.captures_iter(&manifest).map(|it| it.extract().1));
    assert!(crates.contains(&["dynocap-server", "server"]), "{crates:?}");
    for member in members() {
        let own = read(&format!("{member}/Cargo.toml"));
        let keys = Vec::from_iter(own.lines().filter_map(|line| line.split(['.', ' ']).next()));
        for [_, folder] in crates.iter().filter(|[name, _]| keys.contains(name)) {
            assert!(may_import(&member, folder), "{member} must not import {folder}");
        }
    }
}

/// A module that lib.rs does not list is a helper, and may import only other helpers.
#[test]
fn modules_import_in_the_order_that_lib_rs_lists() {
    let quoted = Regex::new(r"`(\w+)`").unwrap();
    for (member, last) in [("server", "daemon"), ("runner", "run")] {
        let lib = read(&format!("{member}/src/lib.rs"));
        let items = lib.lines().filter(|line| line.starts_with("//! - "));
        let order: Vec<_> =
            items.flat_map(|line| quoted.captures_iter(line)).map(|it| it[1].to_owned()).collect();
        assert_eq!(order.last().unwrap(), last);
        let rank = |module: &String| order.iter().position(|listed| listed == module);
        for (module, imported) in imports(&root().join(member).join("src")) {
            let later = Vec::from_iter(imported.iter().filter(|it| rank(it) > rank(&module)));
            assert!(later.is_empty(), "{member}/src/lib.rs must list {module} after {later:?}");
        }
    }
}

#[test]
fn only_the_dynobox_folder_of_the_cli_imports_the_runner() {
    let (source, runner) = (root().join("cli/src"), Regex::new(r"\bdynobox_\w+::").unwrap());
    let (inside, outside): (Vec<_>, Vec<_>) = (rust_files(&source).into_iter())
        .filter(|file| runner.is_match(&code(file)))
        .partition(|file| file.starts_with(source.join("dynobox")));
    assert!(!inside.is_empty());
    assert!(outside.is_empty(), "these files import the runner: {outside:?}");
}

#[test]
fn no_public_function_has_a_string_as_its_error() {
    let signature =
        Regex::new(r"\bpub\b[^;{]*\bfn \w+[^;{]*-> Result<[^;{]*, String> *\{").unwrap();
    assert!(signature.is_match("pub(crate) async fn f(\n) -> Result<Vec<u8>, String> {"));
    for file in members().iter().flat_map(|member| rust_files(&root().join(member).join("src"))) {
        assert!(!signature.is_match(&code(&file)), "give {} an error type", file.display());
    }
}

/// Tests of lifetimes replace the daemon's `Clock`, and would miss a time from elsewhere.
#[test]
fn the_daemon_reads_the_time_only_through_its_clock() {
    let (source, now) =
        (root().join("server/src"), Regex::new(r"(SystemTime|Timestamp)::now").unwrap());
    let mut readers = rust_files(&source);
    readers.retain(|file| now.is_match(&code(file)));
    readers.sort();
    // Peers check a certificate's dates against the real time.
    assert_eq!(readers, ["access/authority.rs", "clock.rs"].map(|file| source.join(file)));
}

/// Nothing else notices when such a file moves, because CI does not build the fuzz targets.
#[test]
fn the_files_that_the_fuzz_targets_include_exist() {
    let attribute = Regex::new(r#"#\[path = "(.+)"\]"#).unwrap();
    let targets = root().join("fuzz/fuzz_targets");
    let code = String::from_iter(rust_files(&targets).iter().map(|file| code(file)));
    let paths = Vec::from_iter(attribute.captures_iter(&code).map(|it| targets.join(&it[1])));
    assert!(!paths.is_empty() && paths.iter().all(|path| path.is_file()), "{paths:#?}");
}

#[test]
fn no_crate_has_a_circle_of_modules() {
    for member in members() {
        let circles = circles(imports(&root().join(&member).join("src")));
        assert!(circles.is_empty(), "these modules of {member} import each other: {circles:#?}");
    }
}

#[test]
fn a_circle_is_found_through_groups_re_exports_and_super() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("c")).unwrap();
    for (file, code) in [
        ("lib.rs", "pub use b::{B, Other};"),
        ("a.rs", "use crate::{leaf::{top, x}, B};"),
        ("b.rs", "fn f() { super::c::g() } // crate::top"),
        ("c/inner.rs", "use super::top; use super::super::a;"),
        ("leaf.rs", "#[cfg(test)]\nmod tests { use crate::a; }"),
        ("top.rs", "use crate::a;"),
    ] {
        fs::write(source.path().join(file), code).unwrap();
    }
    assert_eq!(Vec::from_iter(circles(imports(source.path())).into_keys()), ["a", "b", "c"]);
}
