//! The kernels alone, on the shapes of a 360M model, on each instruction set: `cargo bench -p kernels`.

use std::{error::Error, hint::black_box, time::Instant};

use kernels::{
    Attention, Buffer, Cpu, Float, Format, Heads, Isa, Layout, Linear, Micro, PAGE, Rotation, Rows,
    Span,
};

const LAYERS: usize = 32;
const SHAPES: [(usize, usize, bool); 4] =
    [(960, 1600, false), (960, 960, false), (960, 2560, true), (2560, 960, false)];
const HEADS: Heads = Heads { query: 15, kv: 5, size: 64 };

/// The shortest of a few runs, in seconds.
fn best(runs: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..runs).map(time).fold(f64::MAX, f64::min)
}

fn main() -> Result<(), Box<dyn Error>> {
    Isa::available().try_for_each(measure)
}

fn measure(isa: Isa) -> Result<(), Box<dyn Error>> {
    let threads = std::thread::available_parallelism()?.get();
    let mut cpu = Cpu::new(isa, threads)?;
    let mut memory = memmap2::MmapMut::map_anon(1 << 30)?;
    #[cfg(target_os = "linux")]
    memory.advise(memmap2::Advice::HugePage)?;
    memory.fill(0x3c);
    let seconds = best(5, || _ = black_box(cpu.read(&memory)));
    println!(
        "{}, {threads} threads: reads {:.1} GB/s",
        isa.name(),
        memory.len() as f64 / seconds / 1e9
    );

    let x: Vec<f32> = (0..128 * 2560).map(|at| (at % 97) as f32 / 97.0 - 0.5).collect();
    let mut buffer = Buffer::default();
    let out = buffer.reuse(x.len());
    for (name, format) in [
        ("4-bit", Format::quantized(4, 960)),
        ("4/32", Format::Affine { bits: 4, group: 32, scales: Float::Bf16 }),
        ("mxfp4", Format::Micro(Micro::Mxfp4)),
        ("nvfp4", Format::Micro(Micro::Nvfp4)),
        ("mxfp8", Format::Micro(Micro::Mxfp8)),
        ("8-bit", Format::quantized(8, 960)),
        ("bf16", Format::Float(Float::Bf16)),
    ] {
        print!("{name:>6}");
        for tokens in [1, 2, 3, 4, 8, 128] {
            let layouts =
                SHAPES.map(|(inputs, outputs, gated)| Layout { format, inputs, outputs, gated });
            let layers = if tokens > 8 { LAYERS / 8 } else { LAYERS };
            let seconds = best(7, || {
                let mut rest = &memory[..];
                for &layout in layouts.iter().cycle().take(layers * layouts.len()) {
                    let packed = rest.split_off(..layout.bytes()).unwrap_or_default();
                    let layer = Linear::new(layout, packed);
                    cpu.linear(
                        &layer,
                        &x[..tokens * layout.inputs],
                        &mut out[..tokens * layout.outputs],
                    );
                }
            });
            let per_second = |each: fn(&Layout) -> usize| {
                (layers * layouts.iter().map(each).sum::<usize>()) as f64 / seconds / 1e9
            };
            match tokens {
                128 => println!(
                    " | {tokens}: {:.0} GMAC/s",
                    128.0 * per_second(|m| m.inputs * (m.outputs << u8::from(m.gated)))
                ),
                _ => print!(" | {tokens}: {:.1} GB/s", per_second(Layout::bytes)),
            }
        }
    }

    for (position, tokens) in [(64, 1), (256, 128), (4096, 1), (4096, 128)] {
        let rotation = Rotation::new(
            &[0.01; HEADS.size / 2],
            1.0,
            (position..position + tokens).map(|at| (at, 1.0)),
        );
        let attention = Attention { rotation: Some(&rotation), ..Attention::new(HEADS) };
        let (queries, keys) =
            (Rows::whole(&x, HEADS.query * HEADS.size), Rows::whole(&x, HEADS.kv * HEADS.size));
        let layers = if tokens > 1 { LAYERS / 8 } else { LAYERS };
        let seconds = best(7, || {
            for layer in 0..layers {
                let pages = memory.chunks_mut(HEADS.page_bytes()).skip(layer).step_by(LAYERS);
                let pages = pages.take((position + tokens).div_ceil(PAGE)).collect();
                let span = Span { pages, dropped_pages: 0, rows: 0..tokens, position };
                cpu.attention(&attention, vec![span], Some(queries), Some([keys; 2]), out);
            }
        });
        let each = seconds * (LAYERS / layers) as f64 / tokens as f64;
        println!("attention at {position}, {tokens} at a time: {:.3} ms a token", each * 1e3);
    }
    Ok(())
}
