//! Who is blamed for what, each rule beside its opposite.

mod blame;
mod checks;
mod full_window;
mod hangs;
mod health;
mod last_resort;
mod maintenance;
mod mends;
mod models;
mod morning_after;
mod rejections;
mod retries;
mod stalls;
mod tasks;
