//! The folders of `src` import each other in one direction only.

#![cfg(not(target_family = "wasm"))]

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

/// Each may import only those that come after it. docs/architecture.md says what each is for.
#[rustfmt::skip]
const FOLDERS: [&str; 26] = [
    "cli", "litellm", "proxy_wasm", "filters", "exchange", "admin", "saved_state", "health", "gateway", "fleet", "history",
    "breaker", "routing", "billing", "conversations", "fit", "stream", "api", "translate", "provider", "store",
    "syntax", "clock", "config", "catalog", "collect",
];

fn rust_files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.to_owned())));
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(path)? {
        found.extend(rust_files(&entry?.path())?);
    }
    Ok(found)
}

fn rank(folder: &str) -> Option<usize> {
    FOLDERS.iter().position(|known| *known == folder)
}

#[test]
fn imports_point_one_way() -> Result<(), Box<dyn Error>> {
    let mut wrong = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))? {
        let path = entry?.path();
        let folder = path.file_stem().and_then(|name| name.to_str()).ok_or("a name that is not text")?;
        if matches!(folder, "lib" | "main") {
            continue;
        }
        let own_rank = rank(folder).ok_or_else(|| format!("{folder} has no place in the order"))?;
        for file in rust_files(&path)? {
            for after in fs::read_to_string(&file)?.split("crate::").skip(1) {
                let imported: String = after.chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect();
                if rank(&imported).is_none_or(|rank| rank < own_rank) {
                    wrong.push(format!("{} imports {imported:?}", file.display()));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}
