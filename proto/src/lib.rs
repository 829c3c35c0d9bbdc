//! The public and guest gRPC protocols.
