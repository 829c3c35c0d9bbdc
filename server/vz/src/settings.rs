//! The description of a machine, in the terms that Virtualization.framework uses.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const SECTOR_BYTES: u64 = 512;
/// The offset of the magic number in an uncompressed arm64 kernel (Linux's
/// `arch/arm64/booting.rst`).
const KERNEL_MAGIC_OFFSET: u64 = 56;
const KERNEL_MAGIC: [u8; 4] = *b"ARM\x64";

/// A machine's settings. Every machine also has a console, a vsock device and an entropy device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub command_line: String,
    pub cpus: u32,
    pub memory_mib: u32,
    pub disks: Vec<Disk>,
    pub network: Option<Network>,
    /// The vsock port on which the agent listens.
    pub agent_port: u32,
}

/// A raw disk image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    pub path: PathBuf,
    /// The serial number that the guest sees: at most 20 ASCII characters.
    pub serial: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    /// A connected datagram socket that carries Ethernet frames. The process inherits the socket.
    pub descriptor: RawFd,
    /// Six hexadecimal bytes, with colons between them.
    pub mac_address: String,
    /// The MTU in bytes, from 1,500 to 65,535.
    pub mtu: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} is not an uncompressed arm64 kernel", .0.display())]
    WrongKernel(PathBuf),
    #[error("the size of {} is not a multiple of {SECTOR_BYTES} bytes", .0.display())]
    PartialSector(PathBuf),
}

impl Settings {
    /// Checks for faults that the framework reports badly. The framework hangs on a compressed
    /// kernel, and rejects a disk of the wrong size without saying which disk or why.
    pub fn check_files(&self) -> Result<(), SettingsError> {
        let mut magic = [0; 4];
        let kernel = File::open(&self.kernel).map_err(unreadable(&self.kernel))?;
        kernel.read_at(&mut magic, KERNEL_MAGIC_OFFSET).map_err(unreadable(&self.kernel))?;
        if magic != KERNEL_MAGIC {
            return Err(SettingsError::WrongKernel(self.kernel.clone()));
        }
        for Disk { path, .. } in &self.disks {
            if !path.metadata().map_err(unreadable(path))?.len().is_multiple_of(SECTOR_BYTES) {
                return Err(SettingsError::PartialSector(path.clone()));
            }
        }
        Ok(())
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> SettingsError {
    move |source| SettingsError::Unreadable { path: path.to_owned(), source }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_unusable_kernel_or_disk_is_named_in_the_error() {
        let directory = tempfile::tempdir().unwrap();
        let (kernel, disk) = (directory.path().join("Image"), directory.path().join("work"));
        let settings = Settings {
            kernel: kernel.clone(),
            initramfs: PathBuf::new(),
            command_line: String::new(),
            cpus: 1,
            memory_mib: 512,
            disks: vec![Disk { path: disk.clone(), serial: "work".into(), read_only: false }],
            network: None,
            agent_port: 1,
        };
        let fault = || settings.check_files().unwrap_err().to_string();

        fs::write(&kernel, b"\x1f\x8b\x08").unwrap();
        assert!(fault().ends_with("Image is not an uncompressed arm64 kernel"));
        fs::write(&kernel, [&[0; 0x38][..], &0x644d_5241_u32.to_le_bytes()].concat()).unwrap();
        assert!(fault().contains("work: No such file"));
        fs::write(&disk, [0; 1000]).unwrap();
        assert!(fault().ends_with("work is not a multiple of 512 bytes"));
        fs::write(&disk, [0; 1024]).unwrap();
        settings.check_files().unwrap();
    }
}
