//! Backends that start a machine and reach its agent.
