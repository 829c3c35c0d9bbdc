//! Writes tar archives without checking any name.

use tar::EntryType;

/// Each entry is a type, a name, and its content or the target of its link.
pub fn archive(entries: &[(EntryType, impl AsRef<str>, impl AsRef<str>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut append = |kind, name: &str, link: &str, content: &str| {
        let mut header = tar::Header::new_gnu();
        let name = &name.as_bytes()[..name.len().min(100)];
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_link_name_literal(&link.as_bytes()[..link.len().min(100)]).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o6777);
        header.set_mtime(1);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    };
    for (kind, name, text) in entries {
        let (name, text) = (name.as_ref(), text.as_ref());
        if name.len() > 100 {
            append(EntryType::GNULongName, "name", "", name);
        }
        if !matches!(kind, EntryType::Link | EntryType::Symlink) {
            append(*kind, name, "", text);
            continue;
        }
        if text.len() > 100 {
            append(EntryType::GNULongLink, "link", "", text);
        }
        append(*kind, name, text, "");
    }
    builder.into_inner().unwrap()
}
