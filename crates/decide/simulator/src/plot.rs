//! The report as a picture: use over time, and each tenant's mean wait.

use crate::Outcome;

const WIDTH: f64 = 860.0;
const LEFT: f64 = 130.0;
const SPAN: f64 = WIDTH - LEFT - 40.0;
const TOP: f64 = 70.0;
const CURVE_HEIGHT: f64 = 200.0;
const ROW_HEIGHT: f64 = 20.0;
/// Told apart with any common colour blindness.
const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"];
/// The marks of the logarithmic scale of waits, in seconds.
const WAITS: [(f64, &str); 6] = [
    (1.0, "1 s or less"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (86_400.0, "1 day"),
    (2_592_000.0, "30 days"),
];

/// An SVG document. The outcomes are of one scenario.
pub fn plot(outcomes: &[Outcome]) -> String {
    let waits_top = TOP + CURVE_HEIGHT + 70.0;
    let height = waits_top + outcomes.first().map_or(0, |outcome| outcome.tenants.len()) as f64 * ROW_HEIGHT + 50.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<title>GPU use and waits under each policy</title><rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for ((outcome, colour), place) in outcomes.iter().zip(COLOURS).zip(0..) {
        let x = LEFT + f64::from(place) * 170.0;
        parts.extend([dot(x + 5.0, 20.0, colour), text(x + 16.0, 24.0, "start", outcome.policy.title())]);
    }
    parts.extend(curves(outcomes));
    parts.extend(waits(outcomes, waits_top));
    parts.push("</svg>\n".into());
    parts.join("\n")
}

fn curves(outcomes: &[Outcome]) -> Vec<String> {
    let y = |percent: f64| TOP + CURVE_HEIGHT * (1.0 - percent / 100.0);
    let hours = outcomes.first().map_or(0.0, |outcome| outcome.hours);
    let (length, unit) = if hours > 96.0 { (hours / 24.0, "days") } else { (hours, "h") };
    let mut parts = vec![heading(TOP - 14.0, "GPUs in use")];
    for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let level = y(part * 100.0);
        parts.extend([
            rule((LEFT, level), (LEFT + SPAN, level)),
            text(LEFT - 8.0, level + 4.0, "end", &format!("{}%", part * 100.0)),
            text(LEFT + SPAN * part, y(0.0) + 18.0, "middle", &format!("{:.1} {unit}", length * part)),
        ]);
    }
    // The first is drawn last, so that it lies on top.
    for (outcome, colour) in outcomes.iter().zip(COLOURS).rev() {
        let step = SPAN / outcome.use_over_time.len() as f64;
        let point =
            |(percent, at): (&f64, u32)| format!("{:.1},{:.1}", LEFT + step * (f64::from(at) + 0.5), y(*percent));
        let points = outcome.use_over_time.iter().zip(0..).map(point).collect::<Vec<_>>().join(" ");
        parts.push(format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#));
    }
    parts
}

fn waits(outcomes: &[Outcome], top: f64) -> Vec<String> {
    let tenants = outcomes.first().map_or(&[][..], |outcome| &outcome.tenants);
    let (bottom, longest) = (top + tenants.len() as f64 * ROW_HEIGHT, WAITS[WAITS.len() - 1].0);
    let x = |seconds: f64| LEFT + SPAN * seconds.clamp(1.0, longest).ln() / longest.ln();
    let mut parts = vec![heading(top - 14.0, "Mean wait of each tenant's jobs that ran")];
    for (seconds, label) in WAITS {
        parts.extend([rule((x(seconds), top), (x(seconds), bottom)), text(x(seconds), bottom + 18.0, "middle", label)]);
    }
    for (row, tenant) in tenants.iter().enumerate() {
        let y = top + (row as f64 + 0.5) * ROW_HEIGHT;
        parts.push(text(LEFT - 12.0, y + 4.0, "end", &tenant.name.chars().take(16).collect::<String>()));
        // Equal waits would hide each other on one line.
        for ((outcome, colour), shift) in outcomes.iter().zip(COLOURS).zip([-6.0, -2.0, 2.0, 6.0]) {
            let wait = outcome.tenants.get(row).and_then(|tenant| tenant.waits.mean_wait_seconds);
            parts.extend(wait.map(|seconds| dot(x(seconds), y + shift, colour)));
        }
    }
    parts
}

fn heading(y: f64, words: &str) -> String {
    format!(r#"<g font-weight="bold">{}</g>"#, text(LEFT, y, "start", words))
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(char::is_control, " ");
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}

fn rule((x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!(r##"<line x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}" stroke="#ddd"/>"##)
}

fn dot(x: f64, y: f64, colour: &str) -> String {
    format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="{colour}"/>"#)
}
