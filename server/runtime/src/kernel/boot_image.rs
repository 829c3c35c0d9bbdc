//! Turns a `vmlinuz` into the uncompressed kernel that hypervisors load directly.

use std::io;

use crate::Arch;
use crate::compression::decompress_all;

pub(super) fn unpack(vmlinuz: &[u8], arch: Arch) -> io::Result<Vec<u8>> {
    let (payload, magic_at, magic) = match arch {
        Arch::X86_64 => (bzimage_payload(vmlinuz), 0, b"\x7fELF"),
        Arch::Aarch64 => (zboot_payload(vmlinuz), 0x38, b"ARM\x64"),
    };
    let image = decompress_all(payload.unwrap_or(vmlinuz))?;
    if !has(&image, magic_at, magic) {
        let reason = format!("its kernel is not for {arch}, or not packed with xz, zstd or gzip");
        return Err(io::Error::other(reason));
    }
    Ok(image)
}

/// Returns the compressed kernel inside an x86 bzImage. See Documentation/arch/x86/boot.rst in
/// Linux.
fn bzimage_payload(file: &[u8]) -> Option<&[u8]> {
    has(file, 0x202, b"HdrS").then_some(())?;
    let start = (usize::from(file[0x1f1]) + 1) * 512 + word(file, 0x248)?;
    let payload = file.get(start..start + word(file, 0x24c)?)?;
    // Strip the uncompressed length that follows the stream. In gzip the length is part of the
    // stream.
    if payload.starts_with(b"\x1f\x8b") {
        Some(payload)
    } else {
        Some(payload.split_last_chunk::<4>()?.0)
    }
}

/// Returns the compressed kernel inside an EFI zboot image. See
/// drivers/firmware/efi/libstub/zboot-header.S in Linux.
fn zboot_payload(file: &[u8]) -> Option<&[u8]> {
    has(file, 4, b"zimg").then_some(())?;
    let start = word(file, 8)?;
    file.get(start..start + word(file, 12)?)
}

fn has(file: &[u8], at: usize, magic: &[u8; 4]) -> bool {
    file.get(at..at + 4) == Some(magic)
}

fn word(file: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize)
}
