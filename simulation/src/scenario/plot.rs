//! Line charts side by side, as one SVG. Its colours have contrast on white and on black alike, and
//! each line has a dash pattern of its own, so it needs no background and no colour vision.

use std::fmt::Write as _;

const INK: &str = "#768390";
const STROKES: [(&str, &str); 4] =
    [("#2f81f7", "none"), ("#d9730d", "7 3"), ("#2da44e", "2 3"), ("#bf4b8a", "9 3 2 3")];

/// A panel's width and height, and the edges of the area that its lines are in.
const SIZE: (f64, f64) = (310.0, 320.0);
const LEFT: f64 = 44.0;
const RIGHT: f64 = 290.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = 204.0;

pub(super) struct Panel {
    pub title: &'static str,
    pub x_title: &'static str,
    /// Evenly spaced, whatever their values.
    pub x: Vec<String>,
    pub lines: Vec<(String, Vec<f64>)>,
}

fn text(out: &mut String, (x, y): (f64, f64), anchor: &str, words: &str) -> std::fmt::Result {
    writeln!(out, r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
}

impl Panel {
    fn draw(&self, out: &mut String) -> std::fmt::Result {
        let highest = self.lines.iter().flat_map(|(_, values)| values).fold(1.0, |a: f64, b| a.max(*b));
        let steps = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let step = steps.into_iter().find(|step| 5.0 * step >= highest).unwrap_or(highest);
        let lines = (highest / step).ceil();
        let x = |at: usize| LEFT + (RIGHT - LEFT) * at as f64 / (self.x.len() - 1) as f64;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (lines * step);

        writeln!(out, r#"<text x="8" y="16" font-weight="bold">{}</text>"#, self.title)?;
        for value in (0..=lines as u32).map(|line| f64::from(line) * step) {
            writeln!(
                out,
                r#"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="{INK}" stroke-opacity=".3"/>"#,
                y(value)
            )?;
            text(out, (LEFT - 7.0, y(value) + 4.0), "end", &value.to_string())?;
        }
        for (at, label) in self.x.iter().enumerate() {
            text(out, (x(at), BOTTOM + 18.0), "middle", label)?;
        }
        text(out, ((LEFT + RIGHT) / 2.0, BOTTOM + 35.0), "middle", self.x_title)?;
        for (row, ((name, values), (colour, dashes))) in self.lines.iter().zip(STROKES).enumerate() {
            let (points, key) = (
                values.iter().enumerate().map(|(at, value)| (x(at), y(*value))),
                BOTTOM + 54.0 + 16.0 * row as f64,
            );
            let path: String = points.clone().map(|(x, y)| format!(" {x:.1} {y:.1}")).collect();
            let style =
                format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
            writeln!(out, r#"<path d="M{path} M{LEFT} {key}h28" {style}/>"#)?;
            for (x, y) in points {
                writeln!(out, r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"/>"#)?;
            }
            text(out, (LEFT + 35.0, key + 4.0), "start", name)?;
        }
        Ok(())
    }
}

pub(super) fn svg(panels: &[Panel]) -> Result<String, std::fmt::Error> {
    let (width, height) = (SIZE.0 * panels.len() as f64, SIZE.1);
    let mut out = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">"#
    );
    for (at, panel) in panels.iter().enumerate() {
        writeln!(out, r#"<g transform="translate({})">"#, SIZE.0 * at as f64)?;
        panel.draw(&mut out)?;
        out.push_str("</g>\n");
    }
    Ok(out + "</svg>\n")
}
