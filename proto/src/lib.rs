//! The public and guest gRPC protocols, and the form that errors take on the wire.

mod failure;
pub mod tunnel;

pub use failure::{ErrorCode, Failure};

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
}
