//! Compiles the BPF programs and generates their loaders.

use std::path::Path;

const PROGRAMS: &str = "src/bpf/programs";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PROGRAMS}");
    let out = std::env::var("OUT_DIR")?;
    for name in ["tracker", "meter", "regions", "waits"] {
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("{PROGRAMS}/{name}.bpf.c"))
            .clang_args(["-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror", "-mcpu=v3"])
            .build_and_generate(Path::new(&out).join(format!("{name}.skel.rs")))
            .map_err(|error| format!("cannot build {name}.bpf.c; is clang installed? {error:#}"))?;
    }
    Ok(())
}
