//! Each stored format, from random bytes, against its definition.

use bytemuck::cast_slice;
use kernels::{Cpu, Float, Floats, Layout, Linear, Micro, Source, Stored};

use crate::{coarseness, cpus, relative_error, values};

const ROWS: usize = 37;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Affine { bits: u8, group: usize },
    Micro(Micro),
}

fn kinds() -> impl Iterator<Item = Kind> {
    let groups = |bits| [32, 64, 128].map(|group| Kind::Affine { bits, group });
    [1, 2, 3, 4, 5, 6, 8].into_iter().flat_map(groups).chain(Micro::ALL.map(Kind::Micro))
}

/// A float with a sign, `exponent` bits and `fraction` bits.
fn tiny_float(code: u8, exponent: u8, fraction: u8) -> f32 {
    let power = i32::from(code >> fraction) % (1 << exponent);
    let part = f32::from(code % (1 << fraction)) / f32::from(1u8 << fraction);
    let size = (part + f32::from(power > 0)) * 2f32.powi(power.max(1) + 1 - (1 << (exponent - 1)));
    if code >> (exponent + fraction) == 1 { -size } else { size }
}

struct Matrix {
    kind: Kind,
    bits: usize,
    group: usize,
    inputs: usize,
    codes: Vec<u8>,
    scale_codes: Vec<u8>,
    scales: Vec<f32>,
    biases: Vec<f32>,
}

impl Matrix {
    const FACTOR: f32 = 0.3;

    fn random(kind: Kind) -> Self {
        let (bits, group) = match kind {
            Kind::Affine { bits, group } => (usize::from(bits), group),
            Kind::Micro(micro) => (micro.bits().into(), micro.group()),
        };
        let inputs = 3 * group.max(32);
        let groups = ROWS * inputs / group;
        let mut random = fastrand::Rng::with_seed(1);
        let codes = (0..ROWS * inputs * bits / 8).map(|_| match (kind, random.u8(..)) {
            (Kind::Micro(Micro::Mxfp8), 0x7f | 0xff) => 0,
            (_, byte) => byte,
        });
        let codes = codes.collect();
        let range = if group == 16 { 0..=0x7e } else { 120..=130 };
        let scale_codes = (0..groups).map(|_| random.u8(range.clone())).collect();
        let (scales, biases) = (values(2, groups), values(3, groups));
        Self { kind, bits, group, inputs, codes, scale_codes, scales, biases }
    }

    fn source(&self, step: usize) -> Source<'_> {
        let codes = &self.codes;
        let [scales, biases] = [&self.scales, &self.biases]
            .map(|all| Floats { kind: Float::F32, bytes: cast_slice(all) });
        let stored = match self.kind {
            Kind::Affine { bits, group } => Stored::Affine { bits, group, codes, scales, biases },
            Kind::Micro(micro) => {
                Stored::Micro { micro, codes, scales: &self.scale_codes, factor: Self::FACTOR }
            }
        };
        Source { rows: ROWS.div_ceil(step), inputs: self.inputs, step, stored }
    }

    fn row(&self, row: usize) -> Vec<f32> {
        let weight = |at: usize| {
            let bit = |bit: usize| self.codes[bit / 8] >> (bit % 8) & 1;
            let code: u8 = (0..self.bits).map(|i| bit(at * self.bits + i) << i).sum();
            let (group, scale) = (at / self.group, self.scale_codes[at / self.group]);
            let power = Self::FACTOR * 2f32.powi(i32::from(scale) - 127);
            match self.kind {
                Kind::Affine { .. } => self.scales[group] * f32::from(code) + self.biases[group],
                Kind::Micro(Micro::Mxfp4) => power * tiny_float(code, 2, 1),
                Kind::Micro(Micro::Mxfp8) => power * tiny_float(code, 4, 3),
                Kind::Micro(Micro::Nvfp4) => {
                    Self::FACTOR * tiny_float(scale, 4, 3) * tiny_float(code, 2, 1)
                }
            }
        };
        (row * self.inputs..(row + 1) * self.inputs).map(weight).collect()
    }

    fn product(&self, x: &[f32]) -> Vec<f32> {
        let rows: Vec<_> = (0..ROWS).map(|row| self.row(row)).collect();
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        x.chunks(self.inputs).flat_map(|token| rows.iter().map(|row| dot(row, token))).collect()
    }
}

fn pack(cpu: &mut Cpu, source: Source<'_>) -> (Layout, Vec<u8>) {
    let layout = Layout {
        format: source.format(),
        inputs: source.inputs,
        outputs: source.rows,
        gated: false,
    };
    let mut packed = vec![0; layout.bytes()];
    cpu.pack(&layout, &[source], &mut packed);
    (layout, packed)
}

fn product(cpu: &mut Cpu, matrix: &Matrix, x: &[f32]) -> Vec<f32> {
    let (layout, packed) = pack(cpu, matrix.source(1));
    let mut out = vec![f32::NAN; x.len() / matrix.inputs * ROWS];
    cpu.linear(&Linear::new(layout, &packed), x, &mut out);
    out
}

#[test]
fn packing_loses_nothing() {
    for (isa, mut cpu) in cpus(2) {
        for matrix in kinds().map(Matrix::random) {
            let source = matrix.source(2);
            let (layout, packed) = pack(&mut cpu, source);
            let mut got = vec![0.0; matrix.inputs];
            for row in 0..source.rows {
                layout.unpack_row(&packed, row, &mut got);
                assert_eq!(got, matrix.row(2 * row), "{isa} {:?}", matrix.kind);
            }
        }
    }
}

#[test]
fn products_are_close_and_the_same_in_any_tile() {
    for (isa, mut cpu) in cpus(2) {
        for matrix in kinds().map(Matrix::random) {
            let x = values(4, 15 * matrix.inputs);
            let got = product(&mut cpu, &matrix, &x);
            let error = relative_error(&got, &matrix.product(&x));
            assert!(
                error < 0.01 * coarseness(isa, matrix.source(1).format()),
                "{isa} {:?}: {error}",
                matrix.kind
            );
            for tokens in [1, 2, 3, 6] {
                let fewer = product(&mut cpu, &matrix, &x[..tokens * matrix.inputs]);
                assert_eq!(fewer, got[..tokens * ROWS], "{isa} {:?}, {tokens}", matrix.kind);
            }
        }
    }
}

#[test]
fn the_largest_codes_times_like_inputs_do_not_overflow() {
    for (isa, mut cpu) in cpus(1) {
        for mut matrix in kinds().map(Matrix::random) {
            matrix.codes.fill(if let Kind::Micro(_) = matrix.kind { 0x77 } else { 0xff });
            for value in [1e-20, -1.0, 1.003, 1.006, -1e20] {
                let mut x = vec![value; matrix.inputs];
                x[0] *= 1.5;
                let want: Vec<_> = matrix.product(&x).iter().map(|sum| sum / value).collect();
                let got: Vec<_> =
                    product(&mut cpu, &matrix, &x).iter().map(|sum| sum / value).collect();
                let bound = 0.02 * coarseness(isa, matrix.source(1).format());
                assert!(relative_error(&got, &want) < bound, "{isa} {:?}, {value}", matrix.kind);
            }
        }
    }
}

#[test]
fn one_huge_input_leaves_the_others_their_precision() {
    for (isa, mut cpu) in cpus(1) {
        let mut matrix = Matrix::random(Kind::Affine { bits: 4, group: 64 });
        for row in 0..ROWS {
            (matrix.scales[3 * row], matrix.biases[3 * row]) = (0.0, 0.0);
        }
        let mut x = values(5, matrix.inputs);
        x[0] = 3000.0;
        let error = relative_error(&product(&mut cpu, &matrix, &x), &matrix.product(&x));
        assert!(error < 0.01, "{isa}: {error}");
    }
}

#[test]
fn a_nan_code_shows_in_its_row() {
    for (isa, mut cpu) in cpus(1) {
        for micro in Micro::ALL {
            let mut matrix = Matrix::random(Kind::Micro(micro));
            match micro {
                Micro::Mxfp8 => matrix.codes[1] = 0xff,
                _ => matrix.scale_codes[1] = 0xff,
            }
            let got = product(&mut cpu, &matrix, &values(6, matrix.inputs));
            assert!(got[0].is_nan() && got[1].is_finite(), "{isa} {micro:?}");
        }
    }
}
