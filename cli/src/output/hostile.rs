//! Replies from a malicious host, for tests of the output.

use dynocap_proto::v1::{Backend, Sandbox};

/// Text with an escape sequence that sets the window's title.
pub const TEXT: &str = "a\x1b]0;title\x07";

/// A sandbox with [`TEXT`] in every field where a host can put text.
pub fn sandbox() -> Sandbox {
    Sandbox {
        id: format!("{TEXT}-id"),
        name: Some(TEXT.into()),
        runtime: TEXT.into(),
        runtime_digest: TEXT.into(),
        backend: Backend::Qemu.into(),
        accelerator: TEXT.into(),
        result_directory: Some(TEXT.into()),
        source_url: Some(TEXT.into()),
        source_revision: Some(TEXT.into()),
        stop_reason: Some(TEXT.into()),
        caveats: vec![TEXT.into()],
        ..Default::default()
    }
}

#[track_caller]
pub fn assert_is_text(printed: &str) {
    assert!(printed.contains(r"a\x1b]0;title\x07"), "{printed:?}");
    assert!(!printed.contains("\x1b]") && !printed.contains('\x07'), "{printed:?}");
}
