//! The HTML document around every page, including error pages.

use axum::response::Html;
use dynobox_runner::report::html::document;
use maud::Markup;

pub fn render(title: &str, navigation: Markup, main: Markup) -> Html<String> {
    Html(document(title, include_str!("style.css"), navigation, main))
}
