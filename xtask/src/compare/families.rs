//! Each architecture and weight format at the widths of a real model, beside the memory's bandwidth.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, ensure};
use prompt::{Footprint, ModelConfig};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::{
    build_release,
    case::Model,
    mlxchat::Mlxchat,
    random_model,
    throughput::{Tests, read_bandwidth},
};
use crate::cargo;

/// Any pattern of layers repeats within this many.
const FEWEST_LAYERS: u64 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Rows to run [default: all]
    only: Vec<String>,
    /// The binary to measure [default: a fresh release build]
    #[arg(long, value_name = "BINARY")]
    mlxchat: Option<PathBuf>,
    /// A larger model loses layers and vocabulary in proportion, down to 4 layers
    #[arg(long, value_name = "GB", default_value_t = 1.5)]
    size: f64,
    /// Runs, each between two readings of the bandwidth; the one with the median share is shown
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// Measure prefill too
    #[arg(long)]
    prefill: bool,
}

/// Each architecture at 4 bits, then Llama in the other formats.
fn rows() -> Result<Vec<(String, Value)>> {
    let shapes: Map<String, Value> = serde_json::from_str(include_str!("../../shapes.json"))?;
    let format =
        |mode: &str, bits: u8, group: u8| json!({"mode": mode, "bits": bits, "group_size": group});
    let formats = [
        ("4-bit-32", format("affine", 4, 32)),
        ("4-bit-128", format("affine", 4, 128)),
        ("mxfp4", format("mxfp4", 4, 32)),
        ("nvfp4", format("nvfp4", 4, 16)),
        ("8-bit", format("affine", 8, 64)),
        ("mxfp8", format("mxfp8", 8, 32)),
        ("bf16", Value::Null),
    ];
    let stored = |mut shape: Value, format: Value| {
        shape["quantization"] = format;
        shape
    };
    let llamas =
        formats.map(|(name, format)| (name.to_owned(), stored(shapes["llama"].clone(), format)));
    let families = shapes.into_iter().map(|(name, shape)| {
        let own = shape.get("quantization").cloned();
        (name, stored(shape, own.unwrap_or(format("affine", 4, 64))))
    });
    Ok(families.chain(llamas).collect())
}

fn parsed(json: &Value) -> Result<(ModelConfig, u8, Footprint)> {
    let config = ModelConfig::parse(&json.to_string(), Path::new("shapes.json"))?;
    let bits = config.run_bits(config.quantization.is_none().then_some(16))?;
    let footprint = Footprint::of(&config, bits);
    Ok((config, bits, footprint))
}

/// The head keeps its share of what a token reads.
fn shrink(json: &mut Value, bytes: f64) -> Result<String> {
    let layers = json["num_hidden_layers"].as_u64().context("a shape has no layers")?;
    let share = bytes / parsed(json)?.2.weights as f64;
    let kept = ((layers as f64 * share) as u64).clamp(FEWEST_LAYERS, layers);
    for key in ["num_hidden_layers", "num_kv_shared_layers", "vocab_size"] {
        if let Some(whole) = json[key].as_u64() {
            json[key] = (whole * kept / layers).into();
        }
    }
    Ok(format!("{kept} of {layers}"))
}

pub fn run(args: &Args) -> Result<()> {
    let rows = rows()?;
    for name in &args.only {
        ensure!(rows.iter().any(|row| row.0 == *name), "there is no row `{name}`");
    }
    let threads = thread::available_parallelism().map(NonZeroUsize::get)?;
    let target = &cargo::target_folder()?;
    let binary = args.mlxchat.clone().map_or_else(|| build_release(target), Ok)?;

    println!("| Model | Layers | Read a token | Prefill | Decode | Bandwidth | Share |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (name, mut json) in
        rows.into_iter().filter(|row| args.only.is_empty() || args.only.contains(&row.0))
    {
        let layers = shrink(&mut json, args.size * 1e9)?;
        let (config, bits, footprint) = parsed(&json)?;
        let (scratch, model) =
            (TempDir::with_prefix_in("families-", target)?, Model { size: "model", bits });
        random_model::write(&scratch.path().join(model.size), &json, &config)?;
        let ours = Mlxchat::new(binary.clone(), scratch.path(), threads, scratch.path())?;

        let tests = Tests { prefill: args.prefill, decode: true, depth: 0, repeat: 1 };
        let bytes = footprint.read_per_token as f64;
        ours.pack(model).with_context(|| format!("cannot load {name}"))?;
        // Writing those gigabytes out would take a core from the first round.
        cargo::succeed(&mut Command::new("sync"))?;
        let (mut rounds, mut before) = (Vec::new(), read_bandwidth(threads)?);
        for _ in 0..args.rounds.get() {
            let rates =
                ours.bench(model, tests).with_context(|| format!("cannot measure {name}"))?;
            let after = read_bandwidth(threads)?;
            let decode = rates.decode_tok_s.context("nothing was decoded")?;
            let bandwidth = before.midpoint(after);
            rounds.push((decode * bytes / bandwidth, rates.prefill_tok_s, decode, bandwidth));
            before = after;
        }
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (share, prefill, decode, bandwidth) = rounds[(rounds.len() - 1) / 2];
        println!(
            "| {name} | {layers} | {:.0} MB | {} | {decode:.1} | {:.1} GB/s | {:.0}% |",
            bytes / 1e6,
            prefill.map_or(String::new(), |rate| format!("{rate:.0}")),
            bandwidth / 1e9,
            100.0 * share
        );
    }
    Ok(())
}
