//! Colours for dark and light terminals, for 16 colours and for none.

use ratatui::style::{Color, Style};

/// How many colours the terminal has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    None,
    Sixteen,
    Indexed,
    True,
}

impl Depth {
    pub fn from_env() -> Self {
        let var = |name| std::env::var(name).unwrap_or_default();
        let term = var("TERM");
        if !var("NO_COLOR").is_empty() || term == "dumb" || term.starts_with("vt") {
            Self::None
        } else if matches!(&*var("COLORTERM"), "truecolor" | "24bit") {
            Self::True
        } else if ["256", "kitty", "ghostty", "alacritty", "foot"].iter().any(|n| term.contains(n))
        {
            Self::Indexed
        } else {
            Self::Sixteen
        }
    }
}

/// The terminal's background colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Background(pub [u8; 3]);

impl Background {
    pub const DARK: Self = Self([24; 3]);
    pub const LIGHT: Self = Self([255; 3]);

    pub fn is_light(self) -> bool {
        let [r, g, b] = self.0.map(f32::from);
        0.299 * r + 0.587 * g + 0.114 * b > 128.0
    }

    /// The colour `amount` of the way from this one to the opposite extreme.
    fn raised(self, amount: f32) -> Color {
        let towards = if self.is_light() { 0.0 } else { 255.0 };
        let [r, g, b] = self.0.map(f32::from).map(|c| (c + (towards - c) * amount) as u8);
        Color::Rgb(r, g, b)
    }
}

/// Body text always keeps the terminal's own colours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Theme {
    pub accent: Style,
    pub dim: Style,
    /// Rules and borders.
    pub faint: Style,
    pub good: Style,
    pub warning: Style,
    pub error: Style,
    /// The tint behind code and the user's messages, if there are colours to spare.
    pub surface: Style,
    /// The chosen row of a list.
    pub chosen: Style,
    /// A search hit.
    pub hit: Style,
    pub keyword: Style,
    pub string: Style,
    pub constant: Style,
    pub function: Style,
    pub kind: Style,
}

impl Theme {
    /// With an unknown background, only the terminal's own palette is sure to be readable.
    pub fn new(depth: Depth, background: Option<Background>) -> Self {
        match (depth, background) {
            (Depth::None, _) => Self::plain(),
            (Depth::Sixteen, _) | (_, None) => Self::sixteen(background),
            (_, Some(background)) => Self::full(background, depth == Depth::True),
        }
    }

    pub fn has_surface(&self) -> bool {
        self.surface.bg.is_some()
    }

    fn plain() -> Self {
        let none = Style::new();
        Self {
            accent: none.bold(),
            dim: none.dim(),
            faint: none.dim(),
            good: none,
            warning: none.bold(),
            error: none.bold(),
            surface: none,
            chosen: none.bold(),
            hit: none.reversed(),
            keyword: none.bold(),
            string: none,
            constant: none,
            function: none,
            kind: none,
        }
    }

    fn sixteen(background: Option<Background>) -> Self {
        let fg = |color| Style::new().fg(color);
        // Yellow and cyan vanish on white, and blue on black.
        let (accent, warning, function) = match background.map(Background::is_light) {
            Some(false) => (Color::Cyan, Color::Yellow, Color::LightBlue),
            Some(true) => (Color::Blue, Color::Magenta, Color::Blue),
            None => (Color::LightBlue, Color::Magenta, Color::LightBlue),
        };
        Self {
            accent: fg(accent),
            good: fg(Color::Green),
            warning: fg(warning),
            error: fg(Color::Red),
            keyword: fg(Color::Magenta),
            string: fg(Color::Green),
            constant: fg(Color::Red),
            function: fg(function),
            kind: fg(accent),
            ..Self::plain()
        }
    }

    fn full(background: Background, true_colour: bool) -> Self {
        let pick = |dark, light| Color::Indexed(if background.is_light() { light } else { dark });
        let fg = |dark, light| Style::new().fg(pick(dark, light));
        let raised = |amount, dark, light| {
            if true_colour { background.raised(amount) } else { pick(dark, light) }
        };
        Self {
            accent: fg(111, 25),
            dim: fg(248, 241),
            faint: Style::new().fg(raised(0.25, 240, 250)),
            good: fg(114, 22),
            warning: fg(179, 94),
            error: fg(210, 124),
            surface: Style::new().bg(raised(0.055, 235, 255)),
            chosen: Style::new().bg(raised(0.11, 237, 254)),
            hit: Style::new().fg(Color::Indexed(16)).bg(pick(179, 222)),
            keyword: fg(176, 90),
            string: fg(150, 22),
            constant: fg(215, 94),
            function: fg(111, 25),
            kind: fg(116, 23),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// WCAG relative luminance of an xterm colour beyond the first sixteen.
    fn luminance(color: Option<Color>) -> f32 {
        let Some(Color::Indexed(index @ 16..)) = color else { panic!("{color:?} is not fixed") };
        let level = |n: u8| if n == 0 { 0 } else { 55 + 40 * n };
        let rgb = match index - 16 {
            n @ 216.. => [8 + 10 * (n - 216); 3],
            n => [n / 36, n / 6 % 6, n % 6].map(level),
        };
        let [r, g, b] = rgb.map(|c| ((f32::from(c) / 255.0 + 0.055) / 1.055).powf(2.4));
        0.2126 * r + 0.7152 * g + 0.0722 * b
    }

    #[test]
    fn all_text_has_enough_contrast_on_code_and_on_the_chosen_row() {
        for background in [Background::DARK, Background::LIGHT] {
            let t = Theme::new(Depth::Indexed, Some(background));
            let inks = [t.accent, t.dim, t.good, t.warning, t.error];
            for ink in inks.into_iter().chain([t.keyword, t.string, t.constant, t.function, t.kind])
            {
                for tint in [t.surface, t.chosen] {
                    let (a, b) = (luminance(ink.fg) + 0.05, luminance(tint.bg) + 0.05);
                    assert!(a.max(b) / a.min(b) >= 4.5, "{ink:?} on {tint:?}");
                }
            }
        }
    }
}
