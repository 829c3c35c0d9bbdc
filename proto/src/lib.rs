//! The public gRPC API, and the form that errors take on the wire.

mod failure;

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
