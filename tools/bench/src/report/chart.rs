//! Draws a table as an SVG, with a panel for each measure. A dot marks each median, and a line its range.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Figures, Table, median, number, range};
use crate::Outcome;
use crate::session::{DUCKDB, FLINK, KAFKA, KAFKA_SYNCING, POSTGRES, STREAMS};

const LABELS_WIDTH: i32 = 400;
const PANEL_WIDTH: i32 = 250;
const ROW_HEIGHT: i32 = 18;
const TOP: i32 = 40;
const AXIS_HEIGHT: i32 = 24;

/// Picks a system's colour from the Okabe-Ito palette, which colour-blind readers can tell apart.
fn colour(system: &str) -> RGBColor {
    match system {
        _ if system.starts_with(STREAMS) => RGBColor(213, 94, 0),
        _ if system.starts_with(FLINK) => RGBColor(204, 121, 167),
        KAFKA | POSTGRES | DUCKDB => RGBColor(230, 159, 0),
        KAFKA_SYNCING => RGBColor(0, 158, 115),
        _ => RGBColor(0, 114, 178),
    }
}

fn text(side: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center))
}

pub fn draw(figures: &Figures, table: Table, path: &Path) -> Outcome {
    let (rows, measures) = (figures.rows(table), figures.measures(table));
    let height = rows.len() as i32 * ROW_HEIGHT;
    let size = (LABELS_WIDTH + measures.len() as i32 * PANEL_WIDTH, TOP + height + AXIS_HEIGHT);
    let page = SVGBackend::new(path, (size.0 as u32, size.1 as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (at, (case, system)) in rows.iter().enumerate() {
        let top = TOP + at as i32 * ROW_HEIGHT;
        if at == 0 || rows[at - 1].0 != *case {
            page.draw(&PathElement::new([(0, top), (size.0, top)], BLACK.mix(0.3)))?;
            page.draw_text(case, &text(HPos::Left), (6, top + ROW_HEIGHT / 2))?;
        }
        page.draw_text(system, &text(HPos::Right).color(&colour(system)), (LABELS_WIDTH - 6, top + ROW_HEIGHT / 2))?;
    }

    for (left, measure) in (LABELS_WIDTH..).step_by(PANEL_WIDTH as usize).zip(measures) {
        page.draw_text(measure.title(), &text(HPos::Center), (left + PANEL_WIDTH / 2, TOP / 2))?;
        let runs = |(case, system): &(&str, &str)| figures.runs((table, case, system), measure);
        let all: Vec<_> = rows.iter().filter_map(runs).flatten().copied().filter(|run| *run > 0.0).collect();
        let [least, most] = range(&all).map(|end| end.max(1e-3).log10());
        // Leave room on the right for the value's label.
        let scale = 10f64.powf(least.floor())..10f64.powf(most + (most - least.floor()).max(1.0) / 4.0);
        let panel = page.clone().shrink((left + 12, TOP), (PANEL_WIDTH - 24, height + AXIS_HEIGHT));
        let mut chart = ChartBuilder::on(&panel)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(scale.clone().log_scale(), rows.len() as f64..0.0)?;
        let label = |value: &f64| format!("{}", (value * 1e3).round() / 1e3);
        chart.configure_mesh().disable_y_mesh().max_light_lines(0).x_labels(6).x_label_formatter(&label).draw()?;
        for (at, row) in rows.iter().enumerate() {
            let Some(runs) = runs(row) else { continue };
            let (point, colour) = (|value: f64| (value.max(scale.start), at as f64 + 0.5), colour(row.1));
            let (middle, ends, area) = (median(runs.iter().copied()), range(runs).map(point), chart.plotting_area());
            area.draw(&PathElement::new(ends, colour.stroke_width(2)))?;
            area.draw(&Circle::new(point(middle), 4, colour.filled()))?;
            area.draw(&(EmptyElement::at(ends[1]) + Text::new(number(middle), (8, 0), text(HPos::Left))))?;
        }
    }
    Ok(page.present()?)
}
