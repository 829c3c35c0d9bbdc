//! The files that every runtime needs besides its software: mount points, accounts and name
//! resolution.

use dynocap_layer::LayerError;

use crate::tree::{ROOT, Tree, USER, meta};

/// Every guest has this host name, so that /etc/hosts can resolve it without a network.
pub const HOSTNAME: &str = "dynocap";

/// The file of trusted certificates in a runtime built from packages. The other usual paths are
/// symlinks to this file.
pub(crate) const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The contents of /etc/passwd and /etc/group.
#[derive(Default)]
pub(crate) struct Accounts {
    pub passwd: String,
    pub group: String,
}

/// Adds the missing system directories and files, and adds the guest's user to the tree's
/// `accounts`.
pub(crate) fn complete(tree: &mut Tree, accounts: &Accounts) -> Result<(), LayerError> {
    for (path, mode, owner) in [
        ("dev", 0o755, ROOT),
        ("etc", 0o755, ROOT),
        ("home", 0o755, ROOT),
        ("proc", 0o755, ROOT),
        ("root", 0o700, ROOT),
        ("run", 0o755, ROOT),
        ("sys", 0o755, ROOT),
        ("tmp", 0o1777, ROOT),
        ("var", 0o755, ROOT),
        ("var/tmp", 0o1777, ROOT),
    ] {
        if !tree.exists(path) {
            tree.writer.add_dir(&tree.place(path.as_bytes()), meta(mode, owner))?;
        }
    }
    for path in ["home/dev", "workspace"] {
        tree.writer.add_dir(&tree.place(path.as_bytes()), meta(0o755, USER))?;
    }

    let shell = if tree.exists("bin/bash") { "/bin/bash" } else { "/bin/sh" };
    let passwd = with_accounts(
        &accounts.passwd,
        &format!("root:x:0:0:root:/root:{shell}"),
        &format!("dev:x:{USER}:{USER}:dev:/home/dev:{shell}"),
    );
    let group = with_accounts(&accounts.group, "root:x:0:", &format!("dev:x:{USER}:"));
    let mut write =
        |path: &str, text: &str| tree.file(path.as_bytes(), meta(0o644, ROOT), text.as_bytes());
    write("etc/passwd", &passwd)?;
    write("etc/group", &group)?;
    write("etc/hosts", &format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"))?;
    // An image's resolv.conf may name the build machine's resolver, or link to a service that does
    // not run in the guest, so the file is emptied.
    write("etc/resolv.conf", "")?;
    if !tree.exists("etc/nsswitch.conf") {
        let sources = "passwd: files\ngroup: files\nhosts: files dns\n";
        tree.file(b"etc/nsswitch.conf", meta(0o644, ROOT), sources.as_bytes())?;
    }
    Ok(())
}

/// Puts the `root` and `user` lines first, because the first line with an id determines the id's
/// name.
fn with_accounts(existing: &str, root: &str, user: &str) -> String {
    let others = existing.lines().filter(|l| !l.starts_with("root:") && !l.starts_with("dev:"));
    [root, user].into_iter().chain(others).map(|line| format!("{line}\n")).collect()
}
