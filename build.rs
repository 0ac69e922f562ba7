//! Puts the wasm module inside a release build of the command, because `cargo install` copies nothing but binaries.
//!
//! Every other build gets an empty file. The Makefile sets `FUSEBOX_EMBED=no`, since it ships the module as a file.

#[path = "tools/finish_module.rs"]
mod finish_module;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, error::Error, fs};

const MODULE_TARGET: &str = "wasm32-wasip1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=FUSEBOX_EMBED");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let wanted = env::var("PROFILE")? == "release"
        && !env::var("TARGET")?.starts_with("wasm")
        && !env::var("FUSEBOX_EMBED").is_ok_and(|choice| choice == "no");
    let module = if wanted { build_module(&out)? } else { Vec::new() };
    Ok(fs::write(out.join("fusebox.wasm"), module)?)
}

fn build_module(out: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=Cargo.lock");
    let built = Command::new(env::var("CARGO")?)
        .args([
            "rustc",
            "--lib",
            "--crate-type",
            "cdylib",
            "--profile",
            "module",
            "--locked",
            "--target",
            MODULE_TARGET,
        ])
        // In a directory that the user's settings share, it would wait for the lock that the outer build holds.
        .envs([("CARGO_TARGET_DIR", out), ("CARGO_BUILD_BUILD_DIR", out)])
        // The host's flags would replace the module's own, and a wrapper would run clippy in place of rustc.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !built.success() {
        return Err(
            format!("the module did not build; is its target there? `rustup target add {MODULE_TARGET}`").into()
        );
    }
    finish_module::finished(&out.join(MODULE_TARGET).join("module/fusebox.wasm"))
}
