//! The last step of the module's build, which halves the time that Envoy takes to start: `finish_module FROM TO`.
//!
//! Envoy has V8 compile the whole module at once, with no profile. V8 then inlines each function's first calls until the
//! function is three times its size. LLVM has inlined what is worth it, so that only costs time and cache, and Envoy
//! has no setting for it. Each function therefore gets a branch that is never taken, with a call to a decoy that calls
//! itself. V8 spends the function's allowance on the decoy, and any engine drops the branch.
//!
//! This file uses no crate, so that the Makefile can build it with `rustc` alone.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

const PREAMBLE_BYTES: usize = 8;
const TYPE_SECTION: u8 = 1;
const IMPORT_SECTION: u8 = 2;
const FUNCTION_SECTION: u8 = 3;
const CODE_SECTION: u8 = 10;

const TAKES_AND_RETURNS_NOTHING: [u8; 3] = [0x60, 0, 0];
const IF_FALSE: [u8; 4] = [0x41, 0, 0x04, 0x40];
const NO_LOCALS: u8 = 0;
const NOP: u8 = 0x01;
const END: u8 = 0x0b;
const CALL: u8 = 0x10;
/// V8 inlines the decoy only if it is under 50 bytes, in a small function. The larger it is, the fewer times that takes.
const DECOY_PADDING: usize = 30;

#[allow(dead_code, reason = "build.rs has this file as a module")]
fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [from, to] = paths.as_slice() else { return Err("usage: finish_module FROM TO".into()) };
    let module = finished(from)?;
    // An Envoy that is starting may be reading the file.
    let unready = to.with_extension(process::id().to_string());
    fs::write(&unready, module)?;
    Ok(fs::rename(unready, to)?)
}

pub fn finished(built: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    Ok(with_decoy(&fs::read(built)?)
        .ok_or_else(|| format!("{} is not a module as rustc writes it", built.display()))?)
}

/// The decoy is the last function, so every other keeps its index and its name.
fn with_decoy(module: &[u8]) -> Option<Vec<u8>> {
    let (preamble, mut rest) = module.split_at_checked(PREAMBLE_BYTES)?;
    let mut out = preamble.to_vec();
    let (mut decoy_type, mut decoy) = (0, 0);
    while let Some(&id) = rest.split_off_first() {
        let mut content = take_sized(&mut rest)?;
        let changed = match id {
            TYPE_SECTION => {
                decoy_type = take_number(&mut content)?;
                [&number(decoy_type + 1), content, &TAKES_AND_RETURNS_NOTHING].concat()
            }
            // A proxy-wasm module imports nothing but functions.
            IMPORT_SECTION => {
                decoy += take_number(&mut &*content)?;
                content.to_vec()
            }
            FUNCTION_SECTION => {
                let count = take_number(&mut content)?;
                decoy += count;
                [&number(count + 1), content, &number(decoy_type)].concat()
            }
            CODE_SECTION => code_with_decoy(content, decoy)?,
            _ => content.to_vec(),
        };
        out.push(id);
        out.extend(sized(&changed));
    }
    Some(out)
}

fn code_with_decoy(mut code: &[u8], decoy: usize) -> Option<Vec<u8>> {
    let call_and_end = [&[CALL], &number(decoy)[..], &[END]].concat();
    let count = take_number(&mut code)?;
    let mut out = number(count + 1);
    for _ in 0..count {
        let function = take_sized(&mut code)?;
        let mut instructions = function;
        for _ in 0..take_number(&mut instructions)? {
            take_number(&mut instructions)?;
            instructions.split_off_first()?;
        }
        let locals = function.get(..function.len() - instructions.len())?;
        out.extend(sized(&[locals, &IF_FALSE, &call_and_end, instructions].concat()));
    }
    out.extend(sized(&[&[NO_LOCALS][..], &[NOP; DECOY_PADDING], &call_and_end].concat()));
    Some(out)
}

/// WebAssembly writes a number in groups of seven bits, lowest first, and marks each that has another after it.
fn number(value: usize) -> Vec<u8> {
    let lowest = (value & 0x7f) as u8;
    if value < 0x80 { vec![lowest] } else { [vec![lowest | 0x80], number(value >> 7)].concat() }
}

fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let groups = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)?;
    Some(groups.iter().rfold(0, |higher, byte| higher << 7 | usize::from(byte & 0x7f)))
}

fn sized(content: &[u8]) -> Vec<u8> {
    [&number(content.len()), content].concat()
}

fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = take_number(bytes)?;
    bytes.split_off(..size)
}
