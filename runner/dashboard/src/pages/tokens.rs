//! The page on which users create and revoke their CLI tokens.

use axum::extract::{Path, State};
use axum::response::Redirect;
use dynobox_runner::report::html::visible;
use dynobox_runner::report::view::time;
use dynobox_runner::text::shorten;
use maud::html;

use super::{Page, page};
use crate::App;
use crate::access::{Nonce, SubmittedForm, Visitor};
use crate::error::PageError;

const MAX_LABEL_CHARS: usize = 80;

pub async fn list(State(app): State<App>, visitor: Visitor) -> Page {
    show(&app, &visitor, None).await
}

pub async fn create(
    State(app): State<App>,
    SubmittedForm { visitor, label, key }: SubmittedForm,
) -> Page {
    let label = shorten(&label, MAX_LABEL_CHARS);
    let token = app.store.add_token(visitor.owner.person, label, &app.url, key).await?;
    show(&app, &visitor, token).await
}

pub async fn revoke(
    State(app): State<App>,
    Path(id): Path<i64>,
    form: SubmittedForm,
) -> Result<Redirect, PageError> {
    app.store.revoke(form.visitor.owner.person, id).await?;
    Ok(Redirect::to("/cli-auth"))
}

async fn show(app: &App, visitor: &Visitor, new: Option<String>) -> Page {
    let tokens = app.store.tokens(visitor.owner.person).await?;
    let main = html! {
        h1 { "Tokens" }
        p { "A token lets " code { "dynobox run --save-run" } " save runs in your name for 24 hours." }
        @if let Some(token) = new {
            h2 { "Your new token" }
            p { "Copy it now: the list below does not show it." }
            p.command { code id="token" { (token) } }
            p { "Paste it at the prompt of:" }
            p.command { code { "dynobox login" } }
        } @else {
            (visitor.form("/cli-auth", html! {
                (Nonce::field())
                input name="label" maxlength=(MAX_LABEL_CHARS) aria-label="Label" placeholder="Label (optional)";
                button.primary { "Create a token" }
            }))
        }
        @if !tokens.is_empty() {
            h2 { "Active tokens" }
            table.tokens {
                thead { tr { th scope="col" { "Label" } th scope="col" { "Expires" } td {} } }
                tbody {
                    @for token in &tokens {
                        tr {
                            th scope="row" {
                                @if token.label.is_empty() { span.dim { "No label" } }
                                (visible(&token.label))
                            }
                            td data-label="Expires" { (time(token.expires_at)) }
                            td { (visitor.form(&format!("/tokens/{}/revoke", token.id), html! { button.bad { "Revoke" } })) }
                        }
                    }
                }
            }
        }
    };
    Ok(page("Tokens", Some(visitor), main))
}
