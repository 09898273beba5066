//! Whether a call chain is whole.

use crate::export::profile::Frame;

/// Functions below which there is nothing of the program's.
const ROOTS: [&str; 12] = [
    "main",
    "_start",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "__clone",
    "__clone3",
    "clone3",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
];

/// Takes a program's frames, outermost first. The kernel does not say why it stopped, so this
/// goes by where the chain ends. A thread that never leaves the kernel has none.
pub fn is_whole<'a>(frames: impl Iterator<Item = &'a Frame> + Clone) -> bool {
    let is_libc = |frame: &Frame| {
        let file = frame.file().rsplit('/').next().unwrap_or_default();
        ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|it| file.starts_with(it))
    };
    let is_root = |frame: &Frame| ROOTS.contains(&frame.name().trim_end_matches(".abi0"));
    // A stripped C library has no names for the functions that call main and a thread's own.
    let is_called_by_libc = frames.clone().next().is_some_and(|it| is_libc(it) && !it.is_named())
        && frames.clone().any(|it| !is_libc(it));
    is_called_by_libc || frames.clone().next().is_none() || frames.take(4).any(is_root)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_is_whole_if_it_reaches_where_threads_start() {
        let judge = |chain: &str| {
            let frames = chain.split(' ').map(|it| match it.strip_prefix("libc:") {
                Some(name) => {
                    Frame::new((!name.is_empty()).then(|| name.into()), &"/lib/libc.so.6".into())
                }
                None => Frame::new(Some(it.into()), &"/app".into()),
            });
            is_whole(Vec::from_iter(frames).iter())
        };
        for whole in [
            "libc: main work",
            "libc: work libc:",
            "libc:__clone3 work",
            "runtime.goexit.abi0 work",
            "main",
        ] {
            assert!(judge(whole), "{whole}");
        }
        for cut in ["work", "libc:", "libc:qsort compare", "libc: libc:malloc", "runtime.main work"]
        {
            assert!(!judge(cut), "{cut}");
        }
    }
}
