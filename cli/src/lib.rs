//! The dynocap, dynocapd and dynobox programs.
