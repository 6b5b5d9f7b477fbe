//! The Markdown table, printed a row at a time.

use super::case::Model;

pub const RATE: &str = "tok/s";

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// Ours over theirs is at least this.
    Times(f64),
    /// None, with the ratio in percent.
    AnyShare,
    /// The same as `Times`, in percent.
    Share(f64),
    /// Theirs over ours is at least this.
    Sooner(f64),
    /// Ours is no more than theirs.
    Within,
}

pub struct Row<'a> {
    pub name: &'a str,
    pub model: Model,
    pub unit: &'a str,
    pub ours: f64,
    pub theirs: f64,
    /// What `theirs` is a figure of.
    pub against: &'a str,
    pub target: Target,
}

pub fn print_head() {
    println!("| Test | Model | mlxchat | Other | The other is | Ratio | Target | Met |");
    println!("|---|---|--:|--:|---|--:|--:|---|");
}

impl Row<'_> {
    pub fn print(&self) {
        let Self { name, model, unit, ours, theirs, against, .. } = self;
        let [ratio, target, met] = self.verdict();
        let figures = format!("{ours:.1} {unit} | {theirs:.1} {unit}");
        println!("| {name} | {model} | {figures} | {against} | {ratio} | {target} | {met} |");
    }

    fn verdict(&self) -> [String; 3] {
        let ratio = self.ours / self.theirs;
        let times = |ratio: f64| format!("{ratio:.2}×");
        let percent = |ratio: f64| format!("{:.1}%", ratio * 100.0);
        let (shown, target, is_met) = match self.target {
            Target::None => return [times(ratio), String::new(), String::new()],
            Target::AnyShare => return [percent(ratio), String::new(), String::new()],
            Target::Times(least) => (times(ratio), format!("{least}×"), ratio >= least),
            Target::Share(least) => {
                (percent(ratio), format!("{:.0}%", least * 100.0), ratio >= least)
            }
            Target::Sooner(least) => {
                (times(1.0 / ratio), format!("{least}×"), 1.0 / ratio >= least)
            }
            Target::Within => (percent(ratio), "≤ 100%".into(), ratio <= 1.0),
        };
        [shown, target, if is_met { "yes" } else { "**no**" }.into()]
    }
}

/// Not a number if there are no samples.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get(sorted.len() / 2)
        .map_or(f64::NAN, |upper| (sorted[(sorted.len() - 1) / 2] + upper) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::{super::case::DRAFT, *};

    #[test]
    fn each_target_is_judged_in_its_own_direction() {
        let ours = median(&[9.0, 1.0, 4.0, 2.0]);
        for (target, want) in [
            (Target::Times(1.0), ["0.25×", "1×", "**no**"]),
            (Target::Share(0.2), ["25.0%", "20%", "yes"]),
            (Target::Sooner(4.0), ["4.00×", "4×", "yes"]),
            (Target::Within, ["25.0%", "≤ 100%", "yes"]),
        ] {
            let row =
                Row { name: "", model: DRAFT, unit: "", ours, theirs: 12.0, against: "", target };
            assert_eq!(row.verdict(), want);
        }
    }
}
