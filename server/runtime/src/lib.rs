//! Assembles runtime images and fetches the guest kernel.
