//! Draws line charts side by side in one SVG image.
//!
//! The colours are legible on both white and black, so the image has no background. Each series also has its
//! own dash pattern, for readers who cannot tell the colours apart.

use std::fmt::{self, Write as _};

const TEXT_COLOUR: &str = "#768390";

struct LineStyle {
    colour: &'static str,
    dashes: &'static str,
}

const LINE_STYLES: [LineStyle; 4] = [
    LineStyle { colour: "#2f81f7", dashes: "none" },
    LineStyle { colour: "#d9730d", dashes: "7 3" },
    LineStyle { colour: "#2da44e", dashes: "2 3" },
    LineStyle { colour: "#bf4b8a", dashes: "9 3 2 3" },
];

const CHART_WIDTH: f64 = 310.0;
const CHART_HEIGHT: f64 = 320.0;

// The edges of the plotting area within a chart.
const LEFT: f64 = 44.0;
const RIGHT: f64 = 290.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = 204.0;

pub(super) struct Chart {
    pub title: &'static str,
    pub x_title: &'static str,
    /// These are spaced evenly, whatever their values.
    pub x_labels: Vec<String>,
    pub series: Vec<Series>,
}

pub(super) struct Series {
    pub name: String,
    /// One value for each of the chart's `x_labels`.
    pub values: Vec<f64>,
}

pub(super) fn render(charts: &[Chart]) -> Result<String, fmt::Error> {
    let width = CHART_WIDTH * charts.len() as f64;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{CHART_HEIGHT}" viewBox="0 0 {width} {CHART_HEIGHT}" font-family="sans-serif" font-size="12" fill="{TEXT_COLOUR}">"#
    );
    for (index, chart) in charts.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({})">"#, CHART_WIDTH * index as f64)?;
        chart.draw(&mut svg)?;
        svg.push_str("</g>\n");
    }
    svg.push_str("</svg>\n");
    Ok(svg)
}

/// A vertical axis from zero, divided into at most five steps of a round size.
struct YAxis {
    step: f64,
    steps: u32,
}

impl YAxis {
    fn up_to(max_value: f64) -> Self {
        let mut round_numbers =
            (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let step = round_numbers.find(|step| 5.0 * step >= max_value).unwrap_or(max_value);
        Self { step, steps: (max_value / step).ceil() as u32 }
    }

    fn position(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value / (f64::from(self.steps) * self.step)
    }
}

impl Chart {
    fn x_position(&self, index: usize) -> f64 {
        LEFT + (RIGHT - LEFT) * index as f64 / (self.x_labels.len() - 1) as f64
    }

    fn draw(&self, svg: &mut String) -> fmt::Result {
        let values = self.series.iter().flat_map(|series| series.values.iter().copied());
        let y_axis = YAxis::up_to(values.fold(1.0, f64::max));

        writeln!(svg, r#"<text x="8" y="16" font-weight="bold">{}</text>"#, self.title)?;
        self.draw_axes(svg, &y_axis)?;
        for index in 0..self.series.len() {
            self.draw_series(svg, &y_axis, index)?;
        }
        Ok(())
    }

    fn draw_axes(&self, svg: &mut String, y_axis: &YAxis) -> fmt::Result {
        for step in 0..=y_axis.steps {
            let value = f64::from(step) * y_axis.step;
            let y = y_axis.position(value);
            writeln!(
                svg,
                r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="{TEXT_COLOUR}" stroke-opacity=".3"/>"#
            )?;
            draw_text(svg, LEFT - 7.0, y + 4.0, "end", &value.to_string())?;
        }

        for (index, label) in self.x_labels.iter().enumerate() {
            draw_text(svg, self.x_position(index), BOTTOM + 18.0, "middle", label)?;
        }
        draw_text(svg, (LEFT + RIGHT) / 2.0, BOTTOM + 35.0, "middle", self.x_title)
    }

    /// Draws a series' line, its points, and its row of the legend.
    fn draw_series(&self, svg: &mut String, y_axis: &YAxis, index: usize) -> fmt::Result {
        let series = &self.series[index];
        let LineStyle { colour, dashes } = LINE_STYLES[index % LINE_STYLES.len()];
        let legend_y = BOTTOM + 54.0 + 16.0 * index as f64;

        let mut path = String::new();
        let mut points = String::new();
        for (x_index, &value) in series.values.iter().enumerate() {
            let x = self.x_position(x_index);
            let y = y_axis.position(value);
            write!(path, " {x:.1} {y:.1}")?;
            writeln!(points, r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"/>"#)?;
        }

        let style = format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
        writeln!(svg, r#"<path d="M{path} M{LEFT} {legend_y}h28" {style}/>"#)?;
        svg.push_str(&points);
        draw_text(svg, LEFT + 35.0, legend_y + 4.0, "start", &series.name)
    }
}

fn draw_text(svg: &mut String, x: f64, y: f64, anchor: &str, text: &str) -> fmt::Result {
    writeln!(svg, r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#)
}
