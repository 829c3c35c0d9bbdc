//! The settings that the user gives a harness with `--harness-config`. They are either the
//! harness's settings file or a directory of files that belong beside the settings file.

use std::path::Path;
use std::{fs, io};

use dynocap_client::archive::{self, Member, Tar};

use crate::agents::HarnessId;
use crate::error::HarnessError;
use crate::login::stored_secrets;
use crate::provider::{Access, MIN_KEY_BYTES};

const CLAUDE_LOGIN_FILE: &str = ".credentials.json";

/// Fails if the settings are missing or contain a key from `access` or a stored login. They are
/// copied to the guest unchanged, and harnesses store their login in the settings directory.
pub fn check<'a>(
    id: HarnessId,
    path: &Path,
    access: impl IntoIterator<Item = &'a Access> + Clone,
) -> Result<(), HarnessError> {
    if !path.exists() {
        return Err(HarnessError::NoSettings(path.into()));
    }
    let stored = stored_secrets();
    for Member { source, .. } in &members(id, path)? {
        // Links are followed, because the guest gets the content of a linked file that we add to.
        if !source.is_file() {
            continue;
        }
        let bytes = fs::read(source)
            .map_err(|cause| HarnessError::UnreadableSettings { path: source.clone(), cause })?;
        let text = String::from_utf8_lossy(&bytes);
        if let Some(Access { route, .. }) = held_key(&text, access.clone()) {
            return Err(HarnessError::KeyInSettings {
                path: source.clone(),
                variable: route.variable,
            });
        }
        if source.ends_with(CLAUDE_LOGIN_FILE) || stored.iter().any(|it| text.contains(it)) {
            return Err(HarnessError::LoginInSettings(source.clone()));
        }
    }
    Ok(())
}

/// Returns the credential that occurs in `text`, if one does.
pub(crate) fn held_key<'a>(
    text: &str,
    access: impl IntoIterator<Item = &'a Access>,
) -> Option<&'a Access> {
    access.into_iter().find(|it| it.secret.len() >= MIN_KEY_BYTES && text.contains(&it.secret))
}

/// Returns the settings as an archive to unpack in the guest's home directory.
pub fn archive(id: HarnessId, path: &Path) -> io::Result<Tar> {
    archive::in_memory(&members(id, path)?)
}

/// Reads `file`, which is a path from the guest's home, if the settings at `path` have that file.
pub(crate) fn read(id: HarnessId, path: &Path, file: &str) -> io::Result<Option<Vec<u8>>> {
    let member = members(id, path)?.into_iter().find(|member| member.name == Path::new(file));
    member.map(|member| fs::read(member.source)).transpose()
}

fn members(id: HarnessId, path: &Path) -> io::Result<Vec<Member>> {
    let (source, file) = (fs::canonicalize(path)?, Path::new(id.harness().settings_file));
    match source.is_dir() {
        true => archive::walk(&source, &file.with_file_name(""), &|_| true),
        false => Ok(vec![Member { source, name: file.into() }]),
    }
}
