//! The first dyno, which `dynobox init` writes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use dynocap_harness::HarnessId;

/// The declarations of `@dynobox/sdk`, for editors and `tsc`.
pub const SDK_TYPES: &str = include_str!("../../js/sdk.d.ts");

#[derive(Debug, thiserror::Error)]
pub enum StarterError {
    #[error("{} exists. Pass --force to replace it.", .0.display())]
    Exists(PathBuf),
    #[error("Cannot write {}: {}.", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

/// Writes the starter below the working directory, and returns its path.
pub fn write_starter(harness: HarnessId, yaml: bool, force: bool) -> Result<PathBuf, StarterError> {
    let (name, template) = match yaml {
        true => ("example.dyno.yaml", include_str!("starter.yaml")),
        false => ("example.dyno.mjs", include_str!("../../js/starter.mjs")),
    };
    let directory = Path::new("dynobox");
    fs::create_dir_all(directory).map_err(|error| StarterError::Write(directory.into(), error))?;
    let path = directory.join(name);
    let text = template.replace("claude-code", harness.as_str());
    let file = if force { File::create(&path) } else { File::create_new(&path) };
    match file.and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => Ok(path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(StarterError::Exists(path))
        }
        Err(error) => Err(StarterError::Write(path, error)),
    }
}
