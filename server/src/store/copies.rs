//! The copy of a sandbox's records that is kept in the sandbox's own directory.
//!
//! `record.json` is replaced by a rename. `commands.jsonl` gains one line when a command starts and
//! another when the command ends. Both files hold only what the database holds, so neither holds a
//! secret.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use super::encode;
use super::versions::{Commands, Stored};
use crate::error::{Context, Result};
use crate::home::{self, SandboxDirectory};
use crate::record::{CommandRecord, SandboxId, SandboxRecord};

/// Returns an entry for each directory. Missing or unreadable records are left out of the entry.
pub fn read_all(directories: Vec<(SandboxId, SandboxDirectory)>) -> BTreeMap<SandboxId, Stored> {
    let read = |(id, directory): (SandboxId, SandboxDirectory)| {
        let json = fs::read(directory.record()).unwrap_or_default();
        let record =
            serde_json::from_slice::<SandboxRecord>(&json).ok().filter(|record| record.id == id);
        (id, Stored { record, commands: read_commands(&directory) })
    };
    directories.into_iter().map(read).collect()
}

fn read_commands(directory: &SandboxDirectory) -> Commands {
    let mut commands = Commands::new();
    let Ok(file) = File::open(directory.commands()) else { return commands };
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    // A crash or a full disk may have cut a line short.
    for mut command in lines.filter_map(|line| serde_json::from_slice::<CommandRecord>(&line).ok())
    {
        if let Some(started) = commands.remove(&command.index) {
            (command.argv, command.cwd) = (started.argv, started.cwd);
        }
        commands.insert(command.index, command);
    }
    commands
}

pub fn write_record(directory: &SandboxDirectory, record: &SandboxRecord) -> Result<()> {
    replace(&directory.record(), &encode(record))
}

pub fn write_commands(directory: &SandboxDirectory, commands: &Commands) -> Result<()> {
    let lines: String = commands.values().map(|command| encode(command) + "\n").collect();
    replace(&directory.commands(), &lines)
}

/// Appends a command's record. The line for a command's end omits the arguments and the working
/// directory, which can be long.
pub fn append_command(directory: &SandboxDirectory, mut command: CommandRecord) -> Result<()> {
    if command.ended_at.is_some() {
        (command.argv, command.cwd) = Default::default();
    }
    let path = directory.commands();
    let mut file = File::options().create(true).append(true).open(&path).at("open", &path)?;
    file.write_all((encode(&command) + "\n").as_bytes()).at("write", &path)
}

/// Makes `record.json` survive a power cut, unless the sandbox has been removed meanwhile.
pub fn flush(directory: &SandboxDirectory) {
    let _ = home::sync(&directory.record()).and_then(|()| home::sync(directory.path()));
}

fn replace(path: &Path, content: &str) -> Result<()> {
    let draft = path.with_added_extension("new");
    let replaced = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&draft))).at("write", path)
}
