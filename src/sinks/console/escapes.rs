//! Keeps a job's text from moving the cursor, with which it could erase its prefix and pose as
//! taskpool. Colour passes.

const ESC: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
/// The first byte of U+0080 to U+009F, which terminals take for short forms of escape codes.
const C1_LEAD: u8 = 0xc2;

/// 0x0b to 0x0f are vertical tab, form feed, `\r`, and the two that switch the character set.
fn is_suspect(byte: u8) -> bool {
    matches!(byte, BACKSPACE | 0x0b..=0x0f | ESC | C1_LEAD)
}

/// Whether `text` can be printed as it is, which nearly all can.
pub fn is_plain(text: &[u8]) -> bool {
    // With no early exit, the compiler tests many bytes at once.
    !text.iter().fold(false, |found, &byte| found | is_suspect(byte))
}

/// Writes `line`, which has no newline. Each part between carriage returns becomes a line.
pub fn write_line(out: &mut Vec<u8>, prefix: &[u8], line: &[u8]) {
    let mut parts = line.split(|&byte| byte == b'\r').filter(|part| !part.is_empty());
    let first = parts.next().unwrap_or_default();
    for part in [first].into_iter().chain(parts) {
        out.extend_from_slice(prefix);
        write_inert(out, part);
        out.push(b'\n');
    }
}

fn write_inert(out: &mut Vec<u8>, mut text: &[u8]) {
    let mut is_coloured = false;
    while let Some(at) = text.iter().position(|&byte| is_suspect(byte)) {
        out.extend_from_slice(&text[..at]);
        text = &text[at..];
        let length = match (text, control_sequence(text)) {
            (_, Some(sequence)) => {
                // Others, such as the "erase to the end" after each of grep's colours, are dropped.
                if let [_, _, parameters @ .., b'm'] = sequence
                    && parameters.iter().all(|byte| matches!(byte, b'0'..=b';'))
                {
                    out.extend_from_slice(sequence);
                    is_coloured = !matches!(parameters, b"" | b"0");
                }
                sequence.len()
            }
            ([C1_LEAD, 0x80..=0x9f, ..], _) => {
                out.extend_from_slice("\u{fffd}".as_bytes());
                2
            }
            ([C1_LEAD, second @ 0xa0..=0xbf, ..], _) => {
                out.extend_from_slice(&[C1_LEAD, *second]);
                2
            }
            // Also a lone first byte, which could join up with what follows a dropped sequence.
            _ => {
                out.extend_from_slice("\u{fffd}".as_bytes());
                1
            }
        };
        text = &text[length..];
    }
    out.extend_from_slice(text);
    if is_coloured {
        // Or it would colour, or conceal, the lines of others.
        out.extend_from_slice(b"\x1b[0m");
    }
}

/// The whole `ESC [ … letter` that `text` begins with.
fn control_sequence(text: &[u8]) -> Option<&[u8]> {
    let rest = text.strip_prefix(&[ESC, b'['])?;
    let last = rest.iter().position(|byte| !(0x20..=0x3f).contains(byte))?;
    (0x40..=0x7e).contains(&rest[last]).then(|| &text[..last + 3])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(line: &[u8]) -> String {
        let mut out = Vec::new();
        write_line(&mut out, b"[job] ", line);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_after_a_carriage_return_gets_a_prefix_of_its_own() {
        assert_eq!(printed(b"10%\r\r99%\r"), "[job] 10%\n[job] 99%\n");
        assert_eq!(printed(b"\r"), "[job] \n");
    }

    #[test]
    fn nothing_that_moves_the_cursor_passes() {
        assert_eq!(printed(b"\x1b[2K\x1b[1Ga\x1b[1;1Hb\x1b[>4;2m"), "[job] ab\n");
        assert_eq!(printed(b"\x08\x1bc\x1b]0;t\xc2\x9b1G\x1b["), "[job] ��c�]0;t�1G�[\n");
        assert_eq!(printed(b"\xc2\x1b[Kx"), "[job] �x\n");
    }

    #[test]
    fn colour_passes_and_ends_with_its_line() {
        assert_eq!(printed("\x1b[1;31m5 °C\x1b[0m".as_bytes()), "[job] \x1b[1;31m5 °C\x1b[0m\n");
        assert_eq!(printed(b"\x1b[8m"), "[job] \x1b[8m\x1b[0m\n");
    }
}
