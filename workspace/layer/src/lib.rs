//! Read-only file trees that a guest mounts and the host reads by path.
