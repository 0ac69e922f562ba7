//! Who is blamed for what, each rule beside its opposite.

mod blame;
mod checks;
mod hangs;
mod health;
mod mends;
mod rejections;
mod retries;
