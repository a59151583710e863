//! Encodes a link as a QR code, which the console and the command line draw.

use qrcode::{Color, EcLevel, QrCode};

/// The light border that scanners need, in modules.
const QUIET_ZONE: usize = 4;

/// Returns the rows of the code with its border, with `1` for a dark module and `0` for a light one. Text
/// that is too long for a QR code gives no rows.
pub fn encode(text: &str) -> Vec<String> {
    // A screen is not scratched or creased, so the least error correction gives the code that is easiest to scan.
    let Ok(code) = QrCode::with_error_correction_level(text, EcLevel::L) else { return Vec::new() };
    let size = code.width() + 2 * QUIET_ZONE;
    let inside = QUIET_ZONE..size - QUIET_ZONE;

    let module = |x, y| {
        let is_inside = inside.contains(&x) && inside.contains(&y);
        if is_inside && code[(x - QUIET_ZONE, y - QUIET_ZONE)] == Color::Dark { '1' } else { '0' }
    };
    (0..size).map(|y| (0..size).map(|x| module(x, y)).collect()).collect()
}
