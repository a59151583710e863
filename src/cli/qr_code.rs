//! Draws a QR code in the terminal.

use anyhow::Result;

use super::output::print_raw;

/// Black on white whatever the terminal's colours, because many scanners do not read an inverted code.
const BLACK_ON_WHITE: &str = "\x1b[38;5;16;48;5;231m";
const RESET_COLOURS: &str = "\x1b[0m";

/// Prints the rows of an invite's `qr_code`. One character is two modules high, which makes them square.
pub fn print(rows: &[String]) -> Result<()> {
    let mut picture = String::new();
    for pair in rows.chunks(2) {
        let lower_row = pair.get(1).map_or("", String::as_str).bytes().chain(std::iter::repeat(b'0'));
        picture += BLACK_ON_WHITE;
        picture.extend(pair[0].bytes().zip(lower_row).map(|modules| match modules {
            (b'1', b'1') => '█',
            (b'1', _) => '▀',
            (_, b'1') => '▄',
            _ => ' ',
        }));
        picture += RESET_COLOURS;
        picture.push('\n');
    }
    print_raw(picture)
}
