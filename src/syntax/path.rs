//! Values deep inside JSON, by the keys that lead to them. A list on the way stands for each of its items.

use super::json::Json;
use super::patches::Patches;

pub(crate) fn each_at<'a, K: AsRef<str>>(value: Json<'a>, path: &[K], visit: &mut dyn FnMut(Json<'a>)) {
    match path.split_first() {
        None if value.is_null() => {}
        None => visit(value),
        Some(_) if value.is_array() => value.each(|item| each_member_at(item, path, visit)),
        Some(_) => each_member_at(value, path, visit),
    }
}

/// Goes into no further list, so that lists within lists cannot multiply the work.
fn each_member_at<'a, K: AsRef<str>>(object: Json<'a>, path: &[K], visit: &mut dyn FnMut(Json<'a>)) {
    if let Some((key, rest)) = path.split_first() {
        each_at(object.get(key.as_ref()), rest, visit);
    }
}

/// Shows `visit` each value that it removes.
pub(crate) fn remove_at<'a, K: AsRef<str>>(
    patches: &mut Patches<'a>,
    value: Json<'a>,
    path: &[K],
    visit: &mut dyn FnMut(Json<'a>),
) {
    let Some((last, parents)) = path.split_last() else { return };
    let mut remove_from = |object| {
        patches.retain_members(object, &mut |_, key, value| {
            let is_removed = key == last.as_ref();
            if is_removed {
                visit(value);
            }
            !is_removed
        });
    };
    each_at(value, parents, &mut |parent| {
        if parent.is_array() { parent.each(&mut remove_from) } else { remove_from(parent) }
    });
}
