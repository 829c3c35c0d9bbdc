//! Helpers that apply a visitor to each text in a collection.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use crate::json::Visit;

pub fn all<'a>(texts: impl IntoIterator<Item = &'a mut String>, visit: Visit) {
    texts.into_iter().for_each(visit);
}

fn visited(mut text: String, visit: Visit) -> String {
    visit(&mut text);
    text
}

pub fn members(set: &mut BTreeSet<String>, visit: Visit) {
    *set = take(set).into_iter().map(|text| visited(text, visit)).collect();
}

pub fn keys<T>(map: &mut BTreeMap<String, T>, visit: Visit) {
    *map = take(map).into_iter().map(|(key, value)| (visited(key, visit), value)).collect();
}
