//! Sets how the binary is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");

    // A coding agent starts the hook for every tool call. The loader would patch 80,000 addresses in a
    // position-independent executable each time, which is a fifth of the hook's time. The addresses of the
    // heap, the stack and the shared libraries are still randomised.
    let is = |variable, value| std::env::var(variable).is_ok_and(|found| found.contains(value));
    if is("TARGET", "linux-gnu") && !is("CARGO_CFG_TARGET_FEATURE", "crt-static") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
