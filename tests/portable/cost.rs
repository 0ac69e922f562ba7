use fusebox::billing::cost;
use fusebox::config::{Price, usd_text};
use fusebox::provider::usage::Usage;

use crate::test;

const DOLLAR: u64 = 1_000_000_000;

fn output_cost(tokens: u64, price: u64) -> u64 {
    let price = Price { input: 0, cached_input: 0, cache_write: 0, output: price };
    cost::of(&price, &Usage { output: tokens, ..Usage::default() })
}

#[test]
fn a_month_of_a_split_costs_an_exact_sum() {
    let paid = output_cost(35_000_000, 12 * DOLLAR) + output_cost(15_000_000, 25 * DOLLAR);
    let baseline = output_cost(35_000_000, 18 * DOLLAR) + output_cost(15_000_000, 37 * DOLLAR + DOLLAR / 2);
    assert_eq!(usd_text(paid), "795");
    assert_eq!(usd_text(baseline - paid), "397.5");
}

#[test]
fn each_kind_of_token_has_its_own_price() {
    let price = Price { input: 1_000_000, cached_input: 10_000_000, cache_write: 100_000_000, output: DOLLAR };
    let usage = Usage { input: 1, cached_input: 2, cache_write: 3, output: 4, estimated: false };
    assert_eq!(cost::of(&price, &usage), 4321);
}

#[test]
fn absurd_usage_saturates() {
    assert_eq!(output_cost(u64::MAX, u64::MAX), u64::MAX);
}
