//! The layers that both models are made of, with their weights, over the CPU kernels.

use std::sync::MutexGuard;

use bytemuck::cast_slice;
use kernels::{
    Attention, Buffer, Cpu, Curve, Filter, Filtering, Float, Floats, Format, Heads, Layout, Linear,
    PAGE, Rows, Scaling, Source, Span, Stored, Sweep, Transform, Write,
};

use crate::backend::LoadOptions;

/// Takes the kernels' pool for one layer at a time, so that a model can pause between its layers.
#[derive(Clone)]
pub struct Runner(pub LoadOptions);

/// A row for each moment or token, and a column for each channel.
#[derive(Clone, Default)]
pub struct Signal {
    pub values: Vec<f32>,
    pub width: usize,
}

impl Signal {
    pub fn new(values: impl Into<Vec<f32>>, width: usize) -> Self {
        Self { values: values.into(), width }
    }

    pub fn zeros(rows: usize, width: usize) -> Self {
        Self::new(vec![0.0; rows * width], width)
    }

    /// The columns of all `parts`, which have as many rows as each other.
    pub fn side_by_side(parts: &[&Self]) -> Self {
        let mut joined = Self::new([], parts.iter().map(|part| part.width).sum());
        for row in 0..parts[0].rows() {
            parts.iter().for_each(|part| joined.values.extend_from_slice(part.row(row)));
        }
        joined
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, index: usize) -> &[f32] {
        self.view().row(index)
    }

    pub fn view(&self) -> Rows<'_> {
        Rows::whole(&self.values, self.width)
    }

    /// Its columns in `N` equal parts.
    pub fn split<const N: usize>(&self) -> [Rows<'_>; N] {
        std::array::from_fn(|part| self.view().columns(part * self.width / N, self.width / N))
    }
}

/// A linear layer on floats, for a few rows at a time or where rounding must not show.
pub struct Dense {
    layout: Layout,
    packed: Buffer,
    bias: Option<Vec<f32>>,
}

impl Dense {
    /// From `weights` of `[outputs, inputs]`.
    pub fn new(
        cpu: &mut Cpu,
        float: Float,
        weights: &[f32],
        inputs: usize,
        bias: Option<Vec<f32>>,
    ) -> Self {
        let outputs = weights.len() / inputs;
        let layout = Layout { format: Format::Float(float), inputs, outputs, gated: false };
        let stored = Stored::Float(Floats { kind: Float::F32, bytes: cast_slice(weights) });
        let (source, mut packed) =
            (Source { rows: outputs, inputs, step: 1, stored }, Buffer::default());
        cpu.pack(&layout, &[source], packed.reuse(layout.bytes()));
        Self { layout, packed, bias }
    }

    pub fn bytes(&self) -> usize {
        self.layout.bytes()
    }

    /// A row of its weights: an embedding.
    pub fn row(&self, index: usize) -> Signal {
        let mut row = Signal::zeros(1, self.layout.inputs);
        self.layout.unpack_row(self.packed.values(), index, &mut row.values);
        row
    }
}

pub struct Conv {
    pub filter: Filter,
    pub sweep: Sweep,
}

impl Conv {
    /// Padded so that a stride of 1 keeps the number of rows.
    pub fn new(filter: Filter, stride: usize, dilation: usize) -> Self {
        let padding = ((filter.shape().taps - 1) * dilation + 2 - stride) / 2;
        Self { filter, sweep: Sweep { stride, dilation, padding } }
    }

    fn after<'a>(&'a self, before: Transform<'a>) -> Filtering<'a> {
        Filtering { filter: &self.filter, sweep: self.sweep, before }
    }
}

/// A gain and a shift for each channel, after a layer norm if it has an epsilon.
pub struct Norm {
    pub gain: Vec<f32>,
    pub shift: Vec<f32>,
    pub eps: Option<f32>,
}

impl Norm {
    pub fn alone(&self) -> Transform<'_> {
        let scaling = Scaling { layer_norm: self.eps, gain: &self.gain, shift: &self.shift };
        Transform { scaling: Some(scaling), curve: None }
    }

    pub fn then<'a>(&'a self, curve: Curve<'a>) -> Transform<'a> {
        Transform { curve: Some(curve), ..self.alone() }
    }
}

pub const AS_IS: Transform<'static> = Transform { scaling: None, curve: None };

pub fn curved(curve: Curve<'_>) -> Transform<'_> {
    Transform { scaling: None, curve: Some(curve) }
}

/// The keys and values of one attention layer.
pub struct Memory {
    heads: Heads,
    pages: Buffer,
    capacity: usize,
    positions: usize,
}

impl Memory {
    pub fn new(width: usize, head_size: usize, capacity: usize) -> Self {
        let heads = Heads { query: width / head_size, kv: width / head_size, size: head_size };
        Self { heads, pages: Buffer::default(), capacity, positions: 0 }
    }

    fn span(&mut self, position: usize, rows: usize) -> Span<'_> {
        let page = self.heads.page_bytes();
        let pages = self.pages.reuse(self.capacity.div_ceil(PAGE) * page).chunks_exact_mut(page);
        Span { pages: pages.collect(), dropped_pages: 0, rows: 0..rows, position }
    }
}

impl Runner {
    pub fn cpu(&self) -> MutexGuard<'_, Cpu> {
        self.0.cpu()
    }

    pub fn dense(&self, layer: &Dense, x: &[f32], residual: Option<&[f32]>) -> Signal {
        let Dense { layout, packed, bias } = layer;
        let mut out = Signal::zeros(x.len() / layout.inputs, layout.outputs);
        let layer =
            Linear { bias: bias.as_deref(), residual, ..Linear::new(*layout, packed.values()) };
        self.cpu().linear(&layer, x, &mut out.values);
        out
    }

    pub fn conv(&self, layer: &Conv, before: Transform<'_>, x: &Signal) -> Signal {
        let mut out = Signal::default();
        self.conv_into(layer, before, x, &mut out, Write::Over);
        out
    }

    /// Long signals are written into again and again, since fresh memory costs a fault for each page.
    pub fn conv_into(
        &self,
        layer: &Conv,
        before: Transform<'_>,
        x: &Signal,
        out: &mut Signal,
        write: Write,
    ) {
        let (layer, width) = (layer.after(before), layer.filter.shape().outputs);
        let rows = layer.output_rows(x.rows());
        if write == Write::Over && (out.width, out.values.len()) != (width, rows * width) {
            *out = Signal::zeros(rows, width);
        }
        self.cpu().convolve(&layer, &x.values, &mut out.values, write);
    }

    pub fn transform(&self, transform: Transform<'_>, x: &Signal) -> Signal {
        let mut out = Signal::zeros(x.rows(), x.width);
        self.cpu().transform(&transform, &x.values, x.width, &mut out.values, Write::Over);
        out
    }

    pub fn add(&self, values: &[f32], to: &mut Signal) {
        self.cpu().transform(&AS_IS, values, to.width, &mut to.values, Write::Add);
    }

    pub fn remember(&self, memory: &mut Memory, keys_and_values: [Rows<'_>; 2], rows: usize) {
        let (layer, position) = (Attention::new(memory.heads), memory.positions);
        self.cpu().attention(
            &layer,
            vec![memory.span(position, rows)],
            None,
            Some(keys_and_values),
            &mut [],
        );
        memory.positions += rows;
    }

    /// Each query sees all that is remembered.
    pub fn attend(&self, memory: &mut Memory, queries: Rows<'_>, rows: usize) -> Signal {
        let layer =
            Attention { fixed_length: Some(memory.positions), ..Attention::new(memory.heads) };
        let mut out = Signal::zeros(rows, queries.width);
        self.cpu().attention(
            &layer,
            vec![memory.span(0, rows)],
            Some(queries),
            None,
            &mut out.values,
        );
        out
    }

    /// Remembers the rows' keys and values, after the first `kept` positions, and attends from their queries.
    pub fn self_attend(&self, memory: &mut Memory, kept: usize, qkv: &Signal) -> Signal {
        let [queries, keys, values] = qkv.split();
        memory.positions = kept;
        self.remember(memory, [keys, values], qkv.rows());
        self.attend(memory, queries, qkv.rows())
    }
}
