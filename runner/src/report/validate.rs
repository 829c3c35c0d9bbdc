//! Reports on loading: `dynobox validate`, and the errors and warnings that `run` shares with it.

use std::io;
use std::path::Path;

use serde_json::json;

use super::json::print;
use super::page::{DIM, PLAIN, Page, icon};
use crate::dyno::Loaded;
use crate::text::{count, note};

const SCHEMA: &str = "dynobox.validate.v1";

/// Prints to stderr an error that stops a file or the whole command.
pub fn error(command: &str, config: Option<&str>, message: &str) {
    let config = config.map(|path| format!("config: {path}\n")).unwrap_or_default();
    note(&format!("dynobox {command}\n\n{config}error: {message}"));
}

pub fn errors(command: &str, files: &[Loaded]) {
    for file in files {
        if let Err(problem) = &file.dyno {
            error(command, Some(&file.shown), &format!("{}\n", problem.in_file(&file.shown)));
        }
    }
}

pub fn warnings(files: &[Loaded]) {
    for file in files {
        for warning in file.dyno.iter().flat_map(|dyno| &dyno.warnings) {
            note(&format!("warning: {}", warning.in_file(&file.shown)));
        }
    }
}

pub fn text(files: &[Loaded]) -> io::Result<()> {
    let mut page = Page::default();
    for file in files {
        let state = file
            .dyno
            .as_ref()
            .map_or("invalid".into(), |dyno| count(dyno.scenarios.len(), "scenario"));
        page.line(
            2,
            &[icon(file.dyno.is_ok()), (PLAIN, &format!(" {}   ", file.shown)), (DIM, &state)],
        );
    }
    if !files.is_empty() {
        page.blank();
    }
    let invalid = files.iter().filter(|file| file.dyno.is_err()).count();
    let failed = if invalid > 0 { format!("; {invalid} failed") } else { String::new() };
    page.line(
        0,
        &[(PLAIN, &format!("Validated {}{failed}.", count(files.len() - invalid, "dyno file")))],
    );
    page.print()
}

pub fn json(files: &[Loaded]) -> io::Result<()> {
    for file in files {
        match &file.dyno {
            Err(problem) => invalid(&file.path, &problem.in_file(&file.shown))?,
            Ok(dyno) => print(&json!({
                "schema": SCHEMA,
                "type": "file",
                "filePath": file.path.to_string_lossy(),
                "status": "valid",
                "name": dyno.name,
                "scenarios": dyno.scenarios.len(),
                "warnings": Vec::from_iter(
                    dyno.warnings.iter().map(|it| json!({"message": it.in_file(&file.shown)}))
                ),
            }))?,
        }
    }
    summary(files.len(), files.iter().filter(|file| file.dyno.is_err()).count())
}

/// Prints the JSON report for a path that could not be searched.
pub fn json_failure(path: &Path, message: &str) -> io::Result<()> {
    invalid(path, message).and_then(|()| summary(1, 1))
}

fn invalid(path: &Path, message: &str) -> io::Result<()> {
    print(&json!({
        "schema": SCHEMA,
        "type": "file",
        "filePath": path.to_string_lossy(),
        "status": "invalid",
        "error": {"message": message},
    }))
}

fn summary(files: usize, invalid: usize) -> io::Result<()> {
    print(&json!({
        "schema": SCHEMA,
        "type": "summary",
        "status": if invalid == 0 { "passed" } else { "failed" },
        "totals": {"files": files, "valid": files - invalid, "invalid": invalid},
    }))
}
