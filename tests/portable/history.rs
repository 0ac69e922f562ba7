//! The bound on a page of spend.

use fusebox::history::{Row, Rows};

use crate::test;

fn rows_of(tenants: u64, models: u64) -> Vec<Row> {
    let row = |tenant, model| (format!("team\t{tenant}\troute\ttarget\t{model}"), [1, 2, 3, 4, 5, tenant]);
    (0..models).flat_map(|model| (0..tenants).map(move |tenant| row(tenant, model))).collect()
}

fn cost_of(rows: &[Row], start: &str) -> u64 {
    rows.iter().filter(|(name, _)| name.starts_with(start)).map(|(_, figures)| figures[5]).sum()
}

#[test]
fn a_full_page_gives_up_models_before_tenants_and_never_an_amount() {
    for (tenants, models, keeps_tenants) in [(128, 50, true), (2_000, 2, false)] {
        let all = rows_of(tenants, models);
        let mut page = Rows::default();
        page.add_all(&all);
        let kept = page.as_slice();
        assert!(kept.len() <= 513, "{}", kept.len());
        assert_eq!(cost_of(kept, "team\t"), cost_of(&all, "team\t"));
        let is_whole = |tenant| cost_of(kept, &format!("team\t{tenant}\t")) == tenant * models;
        assert_eq!((0..tenants).all(is_whole), keeps_tenants);
    }
}
