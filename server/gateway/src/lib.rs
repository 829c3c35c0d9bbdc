//! The userspace network gateway through which all sandbox traffic leaves.
