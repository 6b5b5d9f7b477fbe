//! The fused linear layer: norm, product, bias, then a gated activation or a residual.

use std::{mem, ops::Range};

use super::{
    activations,
    layout::{Layout, PANELS},
    tile::{self, Prefetcher},
};
use crate::{
    Cpu, Gating, Norm, Rows, Rowwise,
    pool::{Disjoint, Upcoming},
    rowwise,
    simd::{LANES, Simd, dispatch, math, vectorized},
};

#[derive(Clone, Copy)]
pub struct Linear<'a> {
    pub layout: Layout,
    pub packed: &'a [u8],
    /// For rows that are not all in one format: the plain matrices that `packed` holds, one after another.
    pub bands: &'a [Layout],
    /// Applied to the input.
    pub norm: Option<Norm<'a>>,
    /// One for each source row.
    pub bias: Option<&'a [f32]>,
    /// Of a gated layout.
    pub gating: Gating,
    /// `[tokens, outputs]`, added last.
    pub residual: Option<&'a [f32]>,
}

impl<'a> Linear<'a> {
    /// The bare product, or SiLU's gate if the layout has one.
    pub fn new(layout: Layout, packed: &'a [u8]) -> Self {
        Self {
            layout,
            packed,
            bands: &[],
            norm: None,
            bias: None,
            gating: Gating::Silu,
            residual: None,
        }
    }
}

impl Cpu {
    /// From `x`, `[tokens, inputs]`, to `out`, `[tokens, outputs]`.
    pub fn linear(&mut self, layer: &Linear<'_>, x: &[f32], out: &mut [f32]) {
        self.linears(&[(*layer, x.len() / layer.layout.inputs)], x, out);
    }

    /// Names the layer after the next one, whose weights can then be loaded while threads wait.
    pub fn follow_with(&mut self, layer: &Linear<'_>) {
        let layout = layer.bands.first().unwrap_or(&layer.layout);
        let address = layer.packed.as_ptr().addr();
        self.following =
            Upcoming { address, tasks: layout.units(), piece_bytes: layout.panel_bytes() };
    }

    /// Layers of one shape, each for so many rows of `x` in turn: one job, if they share a format.
    pub(crate) fn linears(&mut self, layers: &[(Linear<'_>, usize)], x: &[f32], out: &mut [f32]) {
        let layout = layers[0].0.layout;
        if layers.iter().all(|(layer, _)| layer.layout == layout && layer.bands.is_empty()) {
            return dispatch!(self.isa, s => self.linears_with(s, layers, x, out));
        }
        let mut start = 0;
        for (layer, tokens) in layers {
            let x = &x[start * layout.inputs..][..tokens * layout.inputs];
            let out = &mut out[start * layout.outputs..][..tokens * layout.outputs];
            if layer.bands.is_empty() {
                self.linear(layer, x, out)
            } else {
                self.in_bands(layer, x, out)
            }
            start += tokens;
        }
    }

    fn in_bands(&mut self, layer: &Linear<'_>, x: &[f32], out: &mut [f32]) {
        let Layout { inputs, outputs, gated, .. } = layer.layout;
        let (tokens, rows) = (x.len() / inputs, if gated { 2 * outputs } else { outputs });
        if tokens == 0 {
            return;
        }
        let mut buffers = mem::take(&mut self.bands);
        let [of_band, of_all] = &mut buffers;
        let of_all = of_all.reuse(tokens * rows);
        let (mut byte, mut row) = (0, 0);
        for &band in layer.bands {
            let plain = Linear::new(band, &layer.packed[byte..][..band.bytes()]);
            let bias = layer.bias.map(|bias| &bias[row..][..band.outputs]);
            let products = of_band.reuse(tokens * band.outputs);
            self.linear(&Linear { norm: layer.norm, bias, ..plain }, x, products);
            for (all, own) in of_all.chunks_exact_mut(rows).zip(products.chunks_exact(band.outputs))
            {
                all[row..][..band.outputs].copy_from_slice(own);
            }
            (byte, row) = (byte + band.bytes(), row + band.outputs);
        }
        let columns = |first| Rows::whole(of_all, rows).columns(first, outputs);
        let op = if gated { Rowwise::Gate(layer.gating, columns(0)) } else { Rowwise::Scale(1.0) };
        self.rowwise(op, columns(rows - outputs), layer.residual, out);
        self.bands = buffers;
    }

    fn linears_with<S: Simd>(
        &mut self,
        s: S,
        layers: &[(Linear<'_>, usize)],
        x: &[f32],
        out: &mut [f32],
    ) {
        let Linear { layout, norm, .. } = &layers[0].0;
        assert_eq!(out.len(), x.len() / layout.inputs * layout.outputs);
        let (mut tiles, mut first_tiles, mut start) = (Vec::new(), vec![0], 0);
        for (_, tokens) in layers {
            let own = activations::tiles::<S>(*tokens);
            tiles.extend(own.map(|tile| start + tile.start..start + tile.end));
            first_tiles.push(tiles.len());
            start += tokens;
        }
        let tile_words = activations::tile_capacity::<S>() * activations::words_per_token(layout);
        let prepared = self.activations.reuse(tiles.len() * tile_words);
        self.pool.for_chunks(prepared, tile_words, |index, tile| {
            let rows = &x[tiles[index].start * layout.inputs..tiles[index].end * layout.inputs];
            vectorized!(s, activations::prepare(s, layout, *norm, rows, tile));
        });

        self.pool.upcoming = mem::take(&mut self.following);
        let (out, prepared, tiles, first_tiles) =
            (Disjoint::new(out), &*prepared, &tiles[..], &first_tiles[..]);
        let (units, panel_bytes) = (layout.units(), layout.panel_bytes());
        // Copies, since each reference that another core follows is a wait for it.
        self.pool.for_each(layers.len() * units, move |task| {
            let (which, index) = (task / units, task % units);
            let (layer, own) = (&layers[which].0, first_tiles[which]..first_tiles[which + 1]);
            let panels = [index, units + index];
            let weights = panels.map(|panel| &layer.packed[panel * panel_bytes..][..panel_bytes]);
            let unit = Unit { layer, panels, weights, out: &out };
            let prepared = &prepared[own.start * tile_words..own.end * tile_words];
            let tiles = &tiles[own];
            for (tile, x) in prepared.chunks_exact(tile_words).enumerate() {
                match tiles[tile].len() {
                    8 if S::ROOMY => unit.apply::<S, 8>(s, tiles, tile, x),
                    7 if S::ROOMY => unit.apply::<S, 7>(s, tiles, tile, x),
                    6 if S::ROOMY => unit.apply::<S, 6>(s, tiles, tile, x),
                    5 if S::ROOMY => unit.apply::<S, 5>(s, tiles, tile, x),
                    4 => unit.apply::<S, 4>(s, tiles, tile, x),
                    3 => unit.apply::<S, 3>(s, tiles, tile, x),
                    2 => unit.apply::<S, 2>(s, tiles, tile, x),
                    _ => unit.apply::<S, 1>(s, tiles, tile, x),
                }
            }
        });
    }
}

struct Unit<'a> {
    layer: &'a Linear<'a>,
    panels: [usize; PANELS],
    weights: [&'a [u8]; PANELS],
    out: &'a Disjoint<'a, f32>,
}

impl Unit<'_> {
    fn apply<S: Simd, const T: usize>(&self, s: S, tiles: &[Range<usize>], tile: usize, x: &[u32]) {
        let ahead = Prefetcher::new::<S, T>(self.weights[0].len(), tile, tiles.len());
        let layout = &self.layer.layout;
        vectorized!(s, {
            let mut sums = [[s.zero(); T]; PANELS];
            tile::multiply(s, layout.format, self.weights, x, ahead, &mut sums);
            for (t, token) in tiles[tile].clone().enumerate() {
                let mut panels = [sums[0][t], sums[1][t]];
                if let Some(bias) = self.layer.bias {
                    for p in 0..PANELS {
                        if let Some(row) = layout.row_at(self.panels[p], 0) {
                            panels[p] = s.add(panels[p], load_up_to_16(s, &bias[row..]));
                        }
                    }
                }
                if layout.gated {
                    self.store(
                        s,
                        token,
                        self.panels[0] * LANES,
                        self.layer.gating.apply(s, panels[0], panels[1]),
                    );
                } else {
                    for p in 0..PANELS {
                        self.store(s, token, self.panels[p] * LANES, panels[p]);
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn store<S: Simd>(&self, s: S, token: usize, column: usize, mut values: S::F) {
        let outputs = self.layer.layout.outputs;
        if column >= outputs {
            return;
        }
        let place = token * outputs + column..token * outputs + outputs.min(column + LANES);
        if let Some(residual) = self.layer.residual {
            values = s.add(values, load_up_to_16(s, &residual[place.clone()]));
        }
        // SAFETY: each unit is run by one thread, and has a part of its own.
        rowwise::store(s, values, unsafe { self.out.part(place) });
    }
}

#[inline(always)]
fn load_up_to_16<S: Simd>(s: S, values: &[f32]) -> S::F {
    s.load(&math::padded(values, 0.0))
}
