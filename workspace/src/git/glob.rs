//! Git's wildcard matching. Glob libraries are not used, because they accept only UTF-8 and expand
//! braces.

use super::StepBudget;

/// Splits a pattern at its slashes, except a slash inside a set such as `[^/]`.
pub fn split(pattern: &[u8]) -> Vec<&[u8]> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    while at < pattern.len() {
        at += match pattern[at..] {
            [b'/', ..] | [b'\\', b'/', ..] => {
                parts.push(&pattern[start..at]);
                start = at + if pattern[at] == b'/' { 1 } else { 2 };
                start - at
            }
            [b'\\', ..] => 2,
            [b'[', ..] => bracket(&pattern[at..], [0; 2]).map_or(pattern.len(), |(_, len)| len),
            _ => 1,
        };
    }
    parts.push(&pattern[start..]);
    parts
}

/// Matches one name against `*`, `?`, `[…]` and `\`.
pub fn matches_name(pattern: &[u8], name: &[u8], fold_case: bool, steps: &StepBudget) -> bool {
    // Most names fail on a pattern's last byte, which is quicker to compare than a star is to try.
    if let (Some(literal), Some(last)) = (pattern.last(), name.last())
        && !matches!(literal, b'*' | b'?' | b']')
        && !literal.eq_ignore_ascii_case(last)
    {
        return false;
    }
    matches_sequence(
        pattern,
        name,
        steps,
        |&token| token == b'*',
        |pattern, &byte| {
            let flipped = if fold_case && byte.is_ascii_alphabetic() { byte ^ 0x20 } else { byte };
            let (matched, len) = match *pattern {
                [b'?', ..] => (true, 1),
                [b'[', ..] => {
                    let set = bracket(pattern, [byte, flipped]);
                    steps.take(set.map_or(pattern.len(), |(_, len)| len));
                    set?
                }
                [b'\\'] => return None,
                [b'\\', literal, ..] => (literal == byte || literal == flipped, 2),
                _ => (pattern[0] == byte || pattern[0] == flipped, 1),
            };
            matched.then_some(len)
        },
    )
}

/// Matches `items` against a pattern in which a star stands for any run of items. `advance` returns
/// how many tokens at the start of a pattern match one item. Only the last star is ever retried,
/// which is sufficient and keeps a hostile pattern from taking exponential time.
pub fn matches_sequence<P, T>(
    pattern: &[P],
    items: &[T],
    steps: &StepBudget,
    is_star: impl Fn(&P) -> bool,
    advance: impl Fn(&[P], &T) -> Option<usize>,
) -> bool {
    let (mut at, mut item, mut retry) = (0, 0, None);
    while item < items.len() {
        if !steps.take(1) {
            return false;
        } else if at < pattern.len() && is_star(&pattern[at]) {
            at += 1;
            retry = Some((at, item));
        } else if at < pattern.len()
            && let Some(len) = advance(&pattern[at..], &items[item])
        {
            (at, item) = (at + len, item + 1);
        } else if let Some((after_star, swallowed)) = retry {
            (at, item) = (after_star, swallowed + 1);
            retry = Some((at, item));
        } else {
            return false;
        }
    }
    pattern[at..].iter().all(|token| steps.take(1) && is_star(token))
}

/// Returns whether the set at the start of `pattern` matches either of the two `spellings`, and the
/// set's length. Returns `None` for a malformed set, which matches nothing.
fn bracket(pattern: &[u8], spellings: [u8; 2]) -> Option<(bool, usize)> {
    let negated = matches!(pattern.get(1)?, b'!' | b'^');
    let mut rest = &pattern[1 + usize::from(negated)..];
    let (mut found, mut first) = (false, true);
    // The search for the end of a `[:class:]` never covers the same bytes twice, which would take
    // quadratic time.
    let mut unsearched = rest.len();
    loop {
        if let ([b']', after @ ..], false) = (rest, first) {
            return Some((found != negated, pattern.len() - after.len()));
        }
        first = false;
        if let [b'[', b':', class @ ..] = rest
            && class.len() < unsearched
        {
            let end = class.iter().position(|&byte| byte == b']')?;
            unsearched = class.len() - end;
            if let Some(name) = class[..end].strip_suffix(b":") {
                found |= in_class(name, spellings[0])? || in_class(name, spellings[1])?;
                rest = &class[end + 1..];
                continue;
            }
        }
        let low = literal(&mut rest)?;
        let high = match rest {
            [b'-', next, ..] if *next != b']' => {
                rest = &rest[1..];
                literal(&mut rest)?
            }
            _ => low,
        };
        found |= spellings.iter().any(|byte| *byte == low || (low..=high).contains(byte));
    }
}

fn literal(rest: &mut &[u8]) -> Option<u8> {
    let ([b'\\', byte, after @ ..] | [byte, after @ ..]) = *rest else { return None };
    *rest = after;
    Some(*byte)
}

fn in_class(name: &[u8], byte: u8) -> Option<bool> {
    Some(match name {
        b"alnum" => byte.is_ascii_alphanumeric(),
        b"alpha" => byte.is_ascii_alphabetic(),
        b"blank" => matches!(byte, b' ' | b'\t'),
        b"cntrl" => byte.is_ascii_control(),
        b"digit" => byte.is_ascii_digit(),
        b"graph" => byte.is_ascii_graphic(),
        b"lower" => byte.is_ascii_lowercase(),
        b"print" => byte.is_ascii_graphic() || byte == b' ',
        b"punct" => byte.is_ascii_punctuation(),
        b"space" => matches!(byte, b' ' | b'\t' | b'\n' | b'\r'),
        b"upper" => byte.is_ascii_uppercase(),
        b"xdigit" => byte.is_ascii_hexdigit(),
        _ => return None,
    })
}
