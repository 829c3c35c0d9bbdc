//! Finds changes in an overlay's upper layer, at a cost that follows their number.

use std::io;

use rustix::fs::{FileType, fgetxattr};
use rustix::io::Errno;

use super::listing::Listings;
use crate::directory::{Directory, components, kind};

/// Lists `path`, which is `merged` as commands see it.
pub fn list(
    upper: &Directory,
    path: &[u8],
    merged: &Directory,
    listings: &mut Listings,
) -> io::Result<()> {
    let mut below = None;
    for name in components(path) {
        let Some(child) = below.as_ref().unwrap_or(upper).child(name)? else {
            return listings.begin(false);
        };
        if is_detached(&child)? {
            return listings.whole(merged);
        }
        below = Some(child);
    }
    let upper = below.as_ref().unwrap_or(upper);
    listings.begin(false)?;
    for entry in upper.entries()? {
        let (name, stat) = entry?;
        if kind(&stat) == FileType::CharacterDevice && stat.st_rdev == 0 {
            listings.deleted(name)?;
        } else {
            listings.present(upper, name, &stat)?;
        }
    }
    Ok(())
}

/// Whether the directory was made anew or moved here, so that what was imported at its path says
/// nothing about what it holds.
fn is_detached(directory: &Directory) -> io::Result<bool> {
    for attribute in [c"trusted.overlay.opaque", c"trusted.overlay.redirect"] {
        match fgetxattr(directory, attribute, &mut [0u8; 0]) {
            Ok(_) => return Ok(true),
            Err(Errno::NODATA) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(false)
}
