//! Draws a state's value, and each action's probability and Q-value.

use plotters::prelude::*;

use super::input_picture::{AXIS, BACKGROUND, POSITIVE};
use crate::environments::{Image, State};
use crate::policies::TestAgent;
use crate::{Error, ErrorKind, Result, font};

const WIDTH: usize = 280;
const LINE: usize = 20;
/// Where the label, the bar, the probability and the Q-value of an action start.
const COLUMNS: [i32; 4] = [10, 62, 150, 205];
const LONGEST_BAR: f32 = 80.0;

/// `scene`, with a panel on its right. If not every action has room there, the likeliest are shown.
pub(super) fn beside(scene: &Image, agent: &mut TestAgent, state: &State) -> Result<Image> {
    let states = std::slice::from_ref(state);
    let value = if_available(agent.values(states))?.map(|values| values[0]);
    let probabilities = if_available(agent.probabilities(states))?.map(Vec::from_iter).unwrap_or_default();
    let q_values = if_available(agent.action_values(states))?.map(Vec::from_iter).unwrap_or_default();
    let height = scene.height().max(8 * LINE);
    let mut shown = Vec::from_iter(0..probabilities.len());
    shown.sort_by(|&left, &right| probabilities[right].total_cmp(&probabilities[left]));
    shown.truncate(height / LINE - 3);
    shown.sort_unstable();

    let (mut pixels, colour) = (vec![0; 3 * WIDTH * height], |[red, green, blue]: [u8; 3]| RGBColor(red, green, blue));
    let style = (font::sans()?, 16).into_font().color(&colour(AXIS));
    let mut draw = || -> DrawResult<(), BitMapBackend> {
        let panel = BitMapBackend::with_buffer(&mut pixels, (WIDTH as u32, height as u32)).into_drawing_area();
        let top = |line: usize| (line * LINE + LINE / 2) as i32;
        let write = |line, column: usize, text: &str| panel.draw_text(text, &style, (COLUMNS[column], top(line)));
        panel.fill(&colour(BACKGROUND))?;
        write(0, 0, &value.map_or("no value is learned".to_owned(), |value| format!("value {}", number(value))))?;
        let headings = ["action", "", "chance", if q_values.is_empty() { "" } else { "Q" }];
        (0..4).filter(|_| !shown.is_empty()).try_for_each(|column| write(1, column, headings[column]))?;
        for (&action, line) in shown.iter().zip(2..) {
            let end = (COLUMNS[1] + (LONGEST_BAR * probabilities[action]) as i32, top(line) + 12);
            panel.draw(&Rectangle::new([(COLUMNS[1], top(line)), end], colour(POSITIVE).filled()))?;
            write(line, 0, &action.to_string())?;
            write(line, 2, &format!("{:.2}", probabilities[action]))?;
            if let Some(&value) = q_values.get(action) {
                write(line, 3, &number(value))?;
            }
        }
        panel.present()
    };
    draw().map_err(|cause| Error::invalid(format!("cannot draw the values: {cause}")))?;
    let panel = Image::new(WIDTH, height, pixels)?;
    Ok(Image::from_fn(scene.width() + WIDTH, height, |x, y| match x.checked_sub(scene.width()) {
        Some(x) => panel.pixel(x, y),
        None if y < scene.height() => scene.pixel(x, y),
        None => BACKGROUND,
    }))
}

fn if_available<T>(answer: Result<T>) -> Result<Option<T>> {
    answer.map(Some).or_else(|error| if error.kind() == ErrorKind::Unavailable { Ok(None) } else { Err(error) })
}

fn number(value: f32) -> String {
    match value.abs() {
        f32::INFINITY => "illegal".to_owned(),
        ..1000.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}
