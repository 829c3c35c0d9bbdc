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
    /// The names of the virtio-serial ports. Each port carries only one connection in a machine's
    /// life. The first port is used while a template is made, and the second by the sandbox.
    pub const SERIAL_PORTS: [&str; 2] = ["dynocap.setup", "dynocap.agent"];
    /// The HTTP/2 window of one stream: how many bytes may be sent before the receiver reads them.
    pub const STREAM_WINDOW: u32 = 1 << 20;
    /// The HTTP/2 window of a connection. It is far larger than `STREAM_WINDOW`, so that stalled
    /// streams never block other streams.
    pub const CONNECTION_WINDOW: u32 = 1 << 30;
    pub const MAX_FRAME: u32 = 1 << 18;
}
