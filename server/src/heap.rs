//! Returns freed memory to the system. By default, glibc keeps each thread's peak allocation. Other
//! C libraries return freed memory by themselves.
#![allow(unsafe_code)]

/// Makes all threads share one arena, because [`release`] cannot shrink a per-thread arena. Call
/// this function before a second thread starts.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the system.
pub(crate) fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointer, and takes the heap's lock itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
