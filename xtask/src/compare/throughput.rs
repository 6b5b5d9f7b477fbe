//! Prefill and plain decode: `mlxchat bench` beside llama-bench and the memory's bandwidth.

use std::{hint::black_box, time::Instant};

use anyhow::{Context, Result};
use kernels::{Cpu, Isa};

use super::{
    Contest,
    case::{LARGE, Model, SMALL},
    llama::{self, FLASH},
    table::{RATE, Row, Target, median},
};

pub const PROMPT: usize = 512;
pub const GENERATE: usize = 64;
const DEPTH: usize = 4096;

#[derive(Clone, Copy)]
pub struct Tests {
    pub prefill: bool,
    pub decode: bool,
    pub depth: usize,
    pub repeat: usize,
}

/// Tokens a second.
#[derive(Default)]
pub struct Samples {
    pub prefill: Vec<f64>,
    pub decode: Vec<f64>,
}

/// llama.cpp's samples of one test, at the flash-attention setting that won it.
struct Best {
    flash: &'static str,
    rates: Vec<f64>,
}

impl Best {
    /// Of prefill and of decode, from a try at each of [`FLASH`].
    fn of([first, second]: [Samples; 2]) -> [Self; 2] {
        [(first.prefill, second.prefill), (first.decode, second.decode)].map(|(first, second)| {
            match median(&first) >= median(&second) {
                true => Self { flash: FLASH[0], rates: first },
                false => Self { flash: FLASH[1], rates: second },
            }
        })
    }

    fn print(&self, name: &str, model: Model, ours: f64, target: Target) {
        let (theirs, against) = (median(&self.rates), &llama::describe(self.flash));
        Row { name, model, unit: RATE, ours, theirs, against, target }.print();
    }
}

impl Contest<'_> {
    pub fn throughput(&self, model: Model, prefill: bool, decode: bool) -> Result<()> {
        if !prefill && !decode {
            return Ok(());
        }
        let tests = Tests { prefill, decode, depth: 0, repeat: 1 };
        let (mut ours, mut bandwidths) = (Samples::default(), Vec::new());
        let mut run_ours = || -> Result<()> {
            let rates = self.ours.bench(model, tests)?;
            ours.prefill.extend(rates.prefill_tok_s);
            ours.decode.extend(rates.decode_tok_s);
            bandwidths.extend(decode.then(|| read_bandwidth(self.threads)).transpose()?);
            Ok(())
        };
        let [mut their_prefill, mut their_decode] =
            self.first_round(model, tests, &mut run_ours)?.1;
        for _ in 1..self.rounds {
            run_ours()?;
            for flash in FLASH {
                let prefill = prefill && their_prefill.flash == flash;
                let decode = decode && their_decode.flash == flash;
                if prefill || decode {
                    let more =
                        self.llama.bench(model, flash, Tests { prefill, decode, ..tests })?;
                    their_prefill.rates.extend(more.prefill);
                    their_decode.rates.extend(more.decode);
                }
            }
        }

        if prefill {
            let target = Target::Times(match (model.size, model.bits) {
                (_, 16) => 1.8,
                (LARGE, 4) => 2.2,
                _ => 2.5,
            });
            their_prefill.print(&format!("Prefill {PROMPT}"), model, median(&ours.prefill), target);
        }
        if decode {
            let (beside_llama, beside_memory) = match (model.size, model.bits) {
                (SMALL, 16) => (Target::None, Target::AnyShare),
                (SMALL, _) => (Target::Times(1.8), Target::AnyShare),
                _ => (Target::Times(1.0), Target::Share(0.9)),
            };
            let rate = median(&ours.decode);
            their_decode.print(&format!("Decode {GENERATE}"), model, rate, beside_llama);
            Row {
                name: "Decode, weights read",
                model,
                unit: "GB/s",
                ours: rate * self.ours.footprint(model)?.weights as f64 / 1e9,
                theirs: median(&bandwidths) / 1e9,
                against: "read bandwidth",
                target: beside_memory,
            }
            .print();
        }
        Ok(())
    }

    /// Filling the depth takes far longer than the tests, so each process runs all the rounds.
    pub fn at_depth(&self, model: Model) -> Result<()> {
        let tests = Tests { prefill: true, decode: true, depth: DEPTH, repeat: self.rounds };
        let (ours, [prefill, decode]) =
            self.first_round(model, tests, || self.ours.bench(model, tests))?;
        for (test, tokens, ours, theirs, least) in [
            ("Prefill", PROMPT, ours.prefill_tok_s, prefill, 3.0),
            ("Decode", GENERATE, ours.decode_tok_s, decode, 2.5),
        ] {
            let ours = ours.context("mlxchat bench gave no rate")?;
            theirs.print(
                &format!("{test} {tokens} after {DEPTH}"),
                model,
                ours,
                Target::Times(least),
            );
        }
        Ok(())
    }

    /// Runs our side between llama.cpp's two flash-attention settings.
    fn first_round<T>(
        &self,
        model: Model,
        tests: Tests,
        ours: impl FnOnce() -> Result<T>,
    ) -> Result<(T, [Best; 2])> {
        let first = self.llama.bench(model, FLASH[0], tests)?;
        let ours = ours()?;
        Ok((ours, Best::of([first, self.llama.bench(model, FLASH[1], tests)?])))
    }
}

/// Bytes a second: the best of a few passes over more memory than any cache holds.
pub fn read_bandwidth(threads: usize) -> Result<f64> {
    let mut cpu = Cpu::new(Isa::best(), threads)?;
    let mut memory = memmap2::MmapMut::map_anon(1 << 30)?;
    #[cfg(target_os = "linux")]
    memory.advise(memmap2::Advice::HugePage)?;
    memory.fill(1);
    let pass = |_| {
        let start = Instant::now();
        black_box(cpu.read(&memory));
        memory.len() as f64 / start.elapsed().as_secs_f64()
    };
    Ok((0..5).map(pass).fold(0.0, f64::max))
}
