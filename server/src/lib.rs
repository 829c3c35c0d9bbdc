//! The daemon: gRPC services, sandbox lifecycle and store.
