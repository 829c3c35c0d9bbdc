//! The initramfs: the agent as `/init`, and the kernel's modules.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::OpenFile;
use crate::error::blocking;
use crate::store::{self, Entry, Store};
use crate::{Kernel, MachineError, agent};

const DIRECTORY: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const CHARACTER_DEVICE: u32 = 0o020_600;

pub async fn obtain(store: &Store, kernel: &Kernel) -> Result<OpenFile, MachineError> {
    let name = store::name("initramfs", (kernel.digest.hex(), agent::SHA256));
    let modules = kernel.modules.clone();
    let make = |into: PathBuf| {
        blocking("build the initramfs", move || write(&into.join("cpio"), &modules))
    };
    let Entry { path, files: [file], .. } = store.obtain(&name, ["cpio"], make).await?;
    Ok(OpenFile { path: path.join("cpio"), file })
}

fn write(path: &Path, modules: &[PathBuf]) -> io::Result<()> {
    let mut archive = BufWriter::new(File::create(path)?);
    append(&mut archive, "dev", DIRECTORY, &[])?;
    append(&mut archive, "dev/console", CHARACTER_DEVICE, &[])?;
    append(&mut archive, "init", PROGRAM, agent::BINARY)?;
    append(&mut archive, "modules", DIRECTORY, &[])?;
    for (index, module) in modules.iter().enumerate() {
        let name =
            format!("modules/{index:03}-{}", module.file_name().unwrap_or_default().display());
        append(&mut archive, &name, PROGRAM, &fs::read(module)?)?;
    }
    append(&mut archive, "TRAILER!!!", 0, &[])?;
    archive.flush()
}

/// Appends one entry in cpio's "newc" format, which the kernel's `buffer-format.rst` describes.
fn append(archive: &mut impl Write, name: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    let (major, minor) = if mode == CHARACTER_DEVICE { (5, 1) } else { (0, 0) };
    let (size, name_size) = (content.len() as u32, name.len() as u32 + 1);
    // The fields are inode, mode, user, group, links, time, size, containing device (two fields),
    // represented device (two fields), name size and checksum.
    let fields = [0, mode, 0, 0, 1, 0, size, 0, 0, major, minor, name_size, 0];
    let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
    for part in [header.as_bytes(), content] {
        archive.write_all(part)?;
        archive.write_all(&[0; 3][..part.len().next_multiple_of(4) - part.len()])?;
    }
    Ok(())
}
