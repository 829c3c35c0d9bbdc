//! The first bytes of a guest's connection, from which the gateway takes a TLS name.
#![no_main]

#[allow(dead_code)]
#[path = "../../server/gateway/src/greeting.rs"]
mod greeting;

use greeting::Greeting;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(Greeting::Tls { name: Some(name), .. }) = Greeting::recognise(bytes) {
        assert!(name.bytes().all(|byte| byte.is_ascii_graphic()));
    }
});
