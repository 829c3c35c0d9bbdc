//! The public and guest gRPC protocols, and the form that errors take on the wire.

mod failure;
pub mod tunnel;

pub use failure::{ErrorCode, Failure};
/// The encoded descriptors of an error's details, for reflection.
pub use tonic_types::pb::FILE_DESCRIPTOR_SET as ERROR_DESCRIPTORS;

/// The public API, which every client uses.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("dynocap.v1");

    /// The encoded descriptors, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/dynocap.v1.bin"));
}

/// The protocol between the daemon and the agent in a sandbox.
pub mod guest {
    tonic::include_proto!("dynocap.guest.v1");

    /// The port on which the agent of every VM listens for vsock connections.
    pub const VSOCK_PORT: u32 = 1024;
    /// The names of the virtio-serial ports. Each carries one connection in the machine's life: the
    /// first while a template is made, the second in a sandbox.
    pub const SERIAL_PORTS: [&str; 2] = ["dynocap.setup", "dynocap.agent"];
    /// How much of one stream may wait unread.
    pub const STREAM_WINDOW: u32 = 1 << 20;
    /// Far above the stream window, so that stalled streams never hold up the others.
    pub const CONNECTION_WINDOW: u32 = 1 << 30;
    pub const MAX_FRAME: u32 = 1 << 18;
}
