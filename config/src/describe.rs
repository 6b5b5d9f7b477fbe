//! The table of settings as a commented `config.toml` and as Markdown.

use protocol::Applies;

use crate::{Group, SETTINGS, Setting};

const INTRODUCTION: &str = "\
# Settings for mlxchat. Changes apply while it runs.
# To set a value, remove the # before its key. `mlxchat config check` finds mistakes.
";

const KEYS: &str = r#"
# Keys for commands, by the names that F1 shows: one key, or a list.
[keys]
# new = "f6"
# retry = ["ctrl-r", "f5"]
"#;

const REMOTES: &str = r#"
# An OpenAI-compatible server, whose models then go by `cluster:MODEL`. What you send them leaves
# this machine.
# [remotes.cluster]
# url = "https://llm.example.com/v1"
# api_key_env = "CLUSTER_API_KEY"
"#;

const MODELS: &str = r#"
# A model's own section outranks the values above.
# [models."HuggingFaceTB/SmolLM2-360M-Instruct"]
# system = "Answer in one sentence."
# sampling.temperature = 0.2
"#;

/// A `config.toml` that explains every setting and sets none.
pub fn default_file() -> String {
    let mut text = String::from(INTRODUCTION);
    for section in SETTINGS.chunk_by(|a, b| a.section() == b.section()) {
        if let Some(name) = section[0].section() {
            // Not last, where a setting added to the end of the file would pass for a key.
            text += if name == "mlx" { KEYS } else { "" };
            text += &format!("\n[{name}]\n");
        }
        for setting in section {
            let Setting { meaning, default, .. } = setting;
            let only = backends(setting).map(|names| format!(" Only on {names}."));
            text += &format!(
                "\n# {meaning}.{}\n# Takes {}. Default: {default}.\n# {} = {}\n",
                only.unwrap_or_default(),
                setting.kind.allowed(),
                setting.name(),
                example(setting),
            );
        }
    }
    text + REMOTES + MODELS
}

fn example(setting: &Setting) -> String {
    let example = match setting.name() {
        "model" => r#""HuggingFaceTB/SmolLM2-360M-Instruct""#,
        "system" => r#""Be brief.""#,
        "context" => "8192",
        "bits" => "8",
        "reasoning" => "false",
        "threads" => "4",
        "model_folders" => r#"["~/models"]"#,
        "seed" => "7",
        "max_tokens" => "1024",
        "cache_limit" => r#""512 MB""#,
        "memory_limit" | "wired_limit" => r#""8 GiB""#,
        "max_ops_per_buffer" | "max_mb_per_buffer" => "50",
        "cpu_cache_dir" | "ptx_cache_dir" => r#""~/kernels""#,
        _ => setting.default.trim_start_matches("the model's, else "),
    };
    setting.default_value().map_or_else(|| example.into(), |value| value.to_toml())
}

/// The backends that heed a knob, unless all do.
fn backends(setting: &Setting) -> Option<String> {
    let names = setting.mlx.filter(|_| !setting.matters_on("cpu"))?.backends.join(" and ");
    Some(names.replace("cuda", "CUDA").replace("metal", "Metal"))
}

/// The reference tables of `docs/configuration.md`.
pub fn markdown_tables() -> String {
    let mut text = String::new();
    for (group, heading) in [
        (Group::App, "The app"),
        (Group::Model, "The model"),
        (Group::Sampling, "`[sampling]`"),
        (Group::Speech, "`[speech]`"),
        (Group::Server, "`[server]`"),
        (Group::Mlx, "`[mlx]`"),
    ] {
        let (columns, rule) =
            if group == Group::Mlx { (" Backends | Applies |", "---|---|") } else { ("", "") };
        text += &format!("\n### {heading}\n\n| Key | Meaning | Takes | Default |{columns}\n");
        text += &format!("|---|---|---|---|{rule}\n");
        for setting in SETTINGS.iter().filter(|setting| setting.group == group) {
            let Setting { meaning, default, kind, .. } = setting;
            text +=
                &format!("| `{}` | {meaning} | {} | {default} |", setting.name(), kind.allowed());
            if let Some(mlx) = setting.mlx {
                let applies = match mlx.applies {
                    Applies::Live => "at once",
                    Applies::NewEngine => "new engine",
                    Applies::NewProcess => "new process",
                };
                text +=
                    &format!(" {} | {applies} |", backends(setting).as_deref().unwrap_or("all"));
            }
            text.push('\n');
        }
    }
    text
}
