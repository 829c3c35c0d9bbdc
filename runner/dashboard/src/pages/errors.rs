//! Turns every failed request of a browser into an ordinary page.

use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use maud::html;

use super::page;
use crate::App;
use crate::access::Visitor;
use crate::error::PageError;

/// Middleware that replaces the body of an error. That includes the errors of the web framework,
/// such as a path or a form that it cannot parse.
pub async fn render(State(app): State<App>, request: Request, next: Next) -> Response {
    let (mut request_head, body) = request.into_parts();
    let response = next.run(Request::from_parts(request_head.clone(), body)).await;
    if response.status().as_u16() < 400 {
        return response;
    }
    let (mut head, _) = response.into_parts();
    let error = head.extensions.remove().unwrap_or(PageError::NotFound);
    let visitor = Visitor::from_request_parts(&mut request_head, &app).await.ok();
    let (title, advice) = error.describe();
    let page = page(title, visitor.as_ref(), html! { h1 { (title) } (advice) });
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    Response::from_parts(head, Body::from(page.0))
}
