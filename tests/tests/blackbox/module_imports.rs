//! No top-level module of a crate imports itself by way of others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each top-level module, with the modules that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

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
fn no_crate_has_a_circle_of_modules() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let manifest = fs::read_to_string(root.join("Cargo.toml")).unwrap();
    let members = manifest.split_once("members = [").unwrap().1.split_once(']').unwrap().0;
    let members: Vec<_> = members.split('"').skip(1).step_by(2).collect();
    assert!(members.contains(&"server"), "{members:?}");
    for member in members {
        let circles = circles(imports(&root.join(member).join("src")));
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
