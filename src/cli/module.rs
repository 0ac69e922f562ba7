//! Finds `fusebox.wasm` for this copy of the command.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Empty except in a release build by plain `cargo`; see build.rs.
const EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fusebox.wasm"));

/// From the command's directory: an installation or an unpacked archive, then a checkout's `target`.
const NEARBY: [&str; 2] = ["../share/fusebox/fusebox.wasm", "../wasm32-wasip1/release/fusebox.wasm"];

pub fn locate(chosen: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = chosen {
        return Ok(path.to_owned());
    }
    if !EMBEDDED.is_empty() {
        return unpack();
    }
    let command = env::current_exe().and_then(fs::canonicalize).context("cannot tell where this command is")?;
    let directory = command.parent().unwrap_or(&command);
    let found = NEARBY.iter().find_map(|place| directory.join(place).canonicalize().ok());
    found.context("cannot find fusebox.wasm; build it with `make module`, or give its path with --module")
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read the module {}", path.display()))?;
    ensure!(bytes.starts_with(b"\0asm"), "{} is not a WebAssembly module", path.display());
    Ok(bytes)
}

/// The name holds the content's hash, so a configuration rendered earlier keeps its own module after an upgrade.
fn unpack() -> Result<PathBuf> {
    let directory = dirs::data_local_dir().context("no home directory to unpack the module in; set XDG_DATA_HOME")?;
    let directory = directory.join("fusebox");
    let path = directory.join(format!("fusebox-{:016x}.wasm", xxhash_rust::xxh3::xxh3_64(EMBEDDED)));
    if !fs::read(&path).is_ok_and(|present| present == EMBEDDED) {
        let written = fs::create_dir_all(&directory).and_then(|()| super::io::replace_file(&path, EMBEDDED));
        written.with_context(|| format!("cannot write {}; set XDG_DATA_HOME to another place", path.display()))?;
    }
    Ok(path)
}
