//! The allow-list of what a full-screen program may send to the user's terminal.
//!
//! A sequence is listed if it only draws, or chooses how keys and the mouse are reported. A query
//! is listed only if its answer has a fixed form, because the terminal sends the answer as input,
//! which the host's shell may read after the program ends. The names are those of xterm's "Control
//! Sequences".

/// The private modes that may be set, reset and queried.
const PRIVATE_MODES: &[&[u16]] = &[
    // Reverse video, origin, wrapping, the cursor, side margins, and where Sixel images go.
    &[5, 6, 7, 12, 25, 45, 69, 80, 1070, 8452],
    // The alternate screen, synchronised updates and grapheme clusters.
    &[47, 1047, 1048, 1049, 2026, 2027],
    // Cursor keys, the keypad, Meta and Alt, bracketed paste, and the Escape key.
    &[1, 66, 1034, 1036, 1039, 2004, 7727],
    // The mouse.
    &[9, 1000, 1002, 1003, 1005, 1006, 1007, 1015, 1016],
    // Reports of the focus, the colour scheme and the size.
    &[1004, 2031, 2048],
];
const MAX_TITLE_BYTES: usize = 1024;
const MAX_LINK_BYTES: usize = 4096;

/// Allows bell, backspace, tab, the line ends, and the two shifts between character sets.
pub fn control(character: char) -> Option<char> {
    matches!(character, '\x07'..='\x0f').then_some(character)
}

/// Returns the sequence ESC `body`, if the sequence is allowed.
pub fn escape(body: &str) -> Option<String> {
    let is_allowed = matches!(
        body.as_bytes(),
        // The saved cursor, the keypad, line feeds, a tab stop, and a reset.
        [b'7' | b'8' | b'=' | b'>' | b'D' | b'E' | b'M' | b'H' | b'c']
            // The character sets for line drawing and for ASCII.
            | [b'(' | b')', b'0' | b'B']
            // Lines of double size.
            | [b'#', b'3'..=b'6']
    );
    is_allowed.then(|| format!("\x1b{body}"))
}

/// Returns the sequence CSI `body` `last`, if the sequence is allowed. Modes that are not allowed
/// are removed from a list of modes.
pub fn csi(body: &str, last: char) -> Option<String> {
    let (prefix, rest) = body.split_at(usize::from(body.starts_with(['<', '=', '>', '?'])));
    let parameters = rest.trim_end_matches(|character| matches!(character, ' '..='/'));
    let suffix = &rest[parameters.len()..];
    if parameters.contains(':') && last != 'm' {
        return None;
    }
    let numbers = parameters.split([';', ':']).map(number).collect::<Option<Vec<_>>>()?;
    let is_private_mode = |mode: &u16| PRIVATE_MODES.iter().any(|modes| modes.contains(mode));

    let is_allowed = match (prefix, suffix, last) {
        // Moving the cursor, scrolling, inserting, erasing, tab stops, margins and colours.
        ("", "", '@'..='M' | 'P' | 'S' | 'T' | 'X' | 'Z' | '`' | 'a' | 'b' | 'd'..='g') => true,
        ("", "", 'm' | 'r' | 's' | 'u') | ("?", "", 'J' | 'K') => true,
        // Copying, filling and erasing a rectangle; the cursor's shape; a soft reset.
        ("", "$", 'v' | 'x' | 'z') | ("", " ", 'q') | ("", "!", 'p') => true,
        // Setting and querying the modes for inserting, bidirectional text and newlines.
        ("", "", 'h' | 'l') | ("", "$", 'p') => matches!(numbers[..], [4 | 8 | 20]),
        ("?", "", 'h' | 'l' | 'r' | 's') => {
            let modes = numbers.into_iter().filter(is_private_mode).map(|mode| mode.to_string());
            let modes = modes.collect::<Vec<_>>().join(";");
            return (!modes.is_empty()).then(|| format!("\x1b[?{modes}{last}"));
        }
        // Kitty's keyboard protocol, and xterm's `modifyOtherKeys` and related settings.
        ("<" | "=" | ">" | "?", "", 'u') | (">", "", 'm' | 'n') => true,
        ("?", "", 'm') => numbers == [4],
        // Queries of the terminal's kind and version, its status, the cursor and the colour scheme.
        ("" | ">", "", 'c') | (">", "", 'q') => numbers == [0],
        ("", "", 'n') => matches!(numbers[..], [5 | 6]),
        ("?", "", 'n') => matches!(numbers[..], [6 | 996]),
        ("?", "$", 'p') => numbers.iter().all(is_private_mode),
        // Queries of the limits on images.
        ("?", "", 'S') => matches!(numbers[..], [1 | 2, 1 | 4, ..]),
        // Queries of the size, and saving and restoring the title. The other window operations
        // move the window or report its title.
        ("", "", 't') => matches!(numbers[..], [14 | 16 | 18] | [22 | 23, ..]),
        _ => false,
    };
    is_allowed.then(|| format!("\x1b[{body}{last}"))
}

/// Whether the string OSC `body` is allowed. `body` has no control characters.
pub fn is_osc_allowed(body: &str, may_set_clipboard: bool) -> bool {
    let (command, text) = body.split_once(';').unwrap_or((body, ""));
    let fields = || text.split(';');
    match command {
        "0" | "1" | "2" => text.len() <= MAX_TITLE_BYTES,
        // The palette and the default colours may be read and reset. A change would outlast the
        // program, and could make later text invisible.
        "4" => {
            let pairs = fields().collect::<Vec<_>>();
            pairs.chunks(2).all(|pair| matches!(pair, [index, "?"] if number(index).is_some()))
        }
        "10" | "11" | "13" | "14" | "15" | "16" | "17" | "19" => fields().all(|field| field == "?"),
        "104" | "110" | "111" | "112" => fields().all(|field| number(field).is_some()),
        // The cursor's colour.
        "12" => text == "?" || text.len() <= 32 && is_made_of(text, "#:/"),
        // A web link. With any other scheme, a click would open a file on the host or start a
        // program.
        "8" => text.split_once(';').is_some_and(|(parameters, url)| {
            let is_web = url.starts_with("https://") || url.starts_with("http://");
            (url.is_empty() || is_web) && parameters.len() + url.len() <= MAX_LINK_BYTES
        }),
        // A progress bar. ConEmu's other commands under this number can run a program.
        "9" => text.starts_with("4;") && fields().all(|field| number(field).is_some()),
        "52" => text.split_once(';').is_some_and(|(selections, content)| {
            may_set_clipboard && is_made_of(selections, "") && is_base64(content)
        }),
        "1337" => is_iterm_image(text),
        _ => false,
    }
}

/// Whether OSC `body` asks for a desktop notification.
pub fn is_notification(body: &str) -> bool {
    let is_message = |text: &str| !text.starts_with(|first: char| first.is_ascii_digit());
    body.starts_with("777;notify;") || body.strip_prefix("9;").is_some_and(is_message)
}

/// Whether DCS `body` is a Sixel image.
pub fn is_sixel_image(body: &str) -> bool {
    body.split_once('q').is_some_and(|(parameters, data)| {
        parameters.split(';').all(|parameter| number(parameter).is_some()) && data.is_ascii()
    })
}

/// Whether APC `body` is a Kitty graphics command that carries its own data. With any medium other
/// than `t=d`, the terminal reads a file on the host, and may delete that file.
pub fn is_kitty_image(body: &str) -> bool {
    let Some(command) = body.strip_prefix('G') else { return false };
    let (keys, data) = command.split_once(';').unwrap_or((command, ""));
    let is_allowed = |pair: &str| match pair.split_once('=') {
        Some(("t", medium)) => medium == "d",
        Some(("a" | "d" | "o", letter)) => letter.len() == 1 && is_made_of(letter, ""),
        Some((key, value)) => key.len() == 1 && is_made_of(key, "") && value.parse::<i64>().is_ok(),
        None => false,
    };
    keys.split(',').all(is_allowed) && is_base64(data)
}

/// Whether `text` is an inline iTerm2 image. Without `inline=1`, iTerm2 saves the data as a
/// download.
fn is_iterm_image(text: &str) -> bool {
    let file = text.strip_prefix("File=").and_then(|file| file.split_once(':'));
    let Some((arguments, data)) = file else { return false };
    let is_allowed = |argument: &str| match argument.split_once('=') {
        Some(("inline", value)) => value == "1",
        Some(("name", name)) => is_base64(name),
        Some(("size" | "width" | "height" | "preserveAspectRatio" | "doNotMoveCursor", value)) => {
            is_made_of(value, "%")
        }
        _ => argument.is_empty(),
    };
    arguments.split(';').all(is_allowed)
        && arguments.split(';').any(|argument| argument == "inline=1")
        && is_base64(data)
}

/// Parses a numeric parameter, where an empty parameter means 0. Values above 65535 are refused,
/// because a huge count can hang a terminal.
fn number(text: &str) -> Option<u16> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    if text.is_empty() { Some(0) } else { text.parse().ok().filter(|_| is_digits) }
}

fn is_base64(text: &str) -> bool {
    is_made_of(text, "+/=")
}

/// Whether `text` has only ASCII letters, digits and these `others`.
fn is_made_of(text: &str, others: &str) -> bool {
    text.chars().all(|character| character.is_ascii_alphanumeric() || others.contains(character))
}
