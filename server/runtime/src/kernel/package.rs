//! Reads the boot image and the modules out of a Debian kernel package.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use dynocap_layer::TarReader;

use super::modules::Modules;
use crate::compression::decompress;

#[derive(Default)]
pub(super) struct Contents {
    /// The kernel's release, as `uname -r` prints it.
    pub release: String,
    pub boot_image: Vec<u8>,
    pub modules: Modules,
    /// Debian's notice of the kernel's authors and licences.
    pub copyright: Vec<u8>,
}

pub(super) fn read(path: &Path) -> io::Result<Contents> {
    let mut members = ar::Archive::new(File::open(path)?);
    while let Some(member) = members.next_entry() {
        let member = member?;
        if member.header().identifier().starts_with(b"data.tar") {
            return read_files(decompress(BufReader::with_capacity(1 << 16, member))?);
        }
    }
    Err(io::Error::other("it holds no files"))
}

fn read_files(archive: impl Read) -> io::Result<Contents> {
    let mut contents = Contents::default();
    for entry in TarReader::new(archive).entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        if let Some(release) = name.strip_prefix("vmlinuz-") {
            (contents.release, contents.boot_image) = (release.to_owned(), content);
        } else if name == "copyright" {
            contents.copyright = content;
        } else if name == "modules.builtin" {
            contents.modules.set_built_in(&String::from_utf8_lossy(&content));
        } else {
            contents.modules.add_if_module(&name, content);
        }
    }
    if contents.boot_image.is_empty() {
        return Err(io::Error::other("it holds no vmlinuz"));
    }
    Ok(contents)
}
