//! Builds a step's graph of MLX operations.

use std::collections::{BTreeMap, btree_map::Entry};

use mlx_bridge::{Array, Binary, Error, Result, try_concatenate};
use prompt::model::{Attention, Layer, Node, Op, Value};

use super::{
    PortableBackend,
    attention::{KeysAndValues, View},
    recurrent::convolution,
    rowwise::{gate, soft_cap},
};
use crate::backend::{Batch, Feed, Kv, Span};

/// By layer.
#[derive(Clone, Default)]
pub struct Plain(BTreeMap<usize, KeysAndValues>);

#[derive(Clone, Default)]
pub struct Passing {
    rings: BTreeMap<usize, KeysAndValues>,
    states: BTreeMap<usize, Array>,
}

impl Kv for Plain {
    type Passing = Passing;
}

pub struct Pass<'a, 'b> {
    pub backend: &'a PortableBackend,
    pub feeds: &'a mut [Feed<'b, PortableBackend>],
    pub batch: Batch,
    pub tokens: Array,
    pub outputs: Vec<Array>,
    /// By feed, whether of wanted rows only, and whether sliding.
    pub views: BTreeMap<(usize, bool, bool), View>,
}

impl Pass<'_, '_> {
    fn value(&self, value: Value) -> Result<Array> {
        self.outputs[value.node].try_slice(1, value.start..value.start + value.width)
    }

    pub fn compute(&mut self, node: &Node) -> Result<Array> {
        let (backend, vectors) = (self.backend, &self.backend.vectors);
        let inputs =
            node.inputs.iter().map(|&input| self.value(input)).collect::<Result<Vec<_>>>()?;
        let out = match node.op {
            Op::Embed { matrix } => backend.matrices[&matrix].rows(&self.tokens)?,
            Op::Linear { matrix, norm } => {
                let x =
                    norm.map_or(Ok(inputs[0].clone()), |weight| backend.norm(&inputs[0], weight))?;
                backend.activated(matrix, backend.matrices[&matrix].apply(&x)?)?
            }
            Op::Norm { weight } => backend.norm(&inputs[0], weight)?,
            Op::Scale { factor } => inputs[0].try_binary(Binary::Multiply, &vectors[factor])?,
            Op::SoftCap { cap } => soft_cap(&inputs[0], cap)?,
            Op::Gate(gating) => gate(gating, &inputs[1], &inputs[0])?,
            Op::Experts(experts) => backend.mix(experts, &inputs[0], &inputs[1])?,
            Op::WantedRows => inputs[0].try_take(&Array::try_from_slice(
                &self.batch.wanted,
                &[self.batch.wanted.len()],
            )?)?,
            Op::Attention(attention) => {
                self.by_sequence(node, &inputs, |pass, feed, span, inputs| {
                    pass.attend(&attention, node.wanted_only, feed, span, inputs)
                })?
            }
            Op::Convolution { layer, weight, bias, activated } => {
                self.recur(node, layer, &inputs, |state, inputs, tokens| {
                    convolution(
                        &vectors[weight],
                        bias.map(|bias| &vectors[bias]),
                        activated,
                        state,
                        &inputs[0],
                        tokens,
                    )
                })?
            }
            Op::DeltaRule(rule) => {
                self.recur(node, rule.layer, &inputs, |state, inputs, tokens| {
                    backend.delta_rule(rule, state, &inputs[0], &inputs[1], tokens)
                })?
            }
        };
        node.residual
            .map_or(Ok(out.clone()), |residual| out.try_binary(Binary::Add, &self.value(residual)?))
    }

    /// Joins what `op` makes of each feed's rows of `inputs`.
    fn by_sequence(
        &mut self,
        node: &Node,
        inputs: &[Array],
        op: impl Fn(&mut Self, usize, &Span, &[Array]) -> Result<Array>,
    ) -> Result<Array> {
        let mut results = Vec::new();
        for (feed, span) in self.batch.spans(node.wanted_only).collect::<Vec<_>>() {
            let own = inputs
                .iter()
                .map(|input| input.try_slice(0, span.rows.clone()))
                .collect::<Result<Vec<_>>>()?;
            if let Some(layer) = node.writes() {
                self.feeds[feed].cache.append(layer, span.tokens);
            }
            results.push(op(self, feed, &span, &own)?);
        }
        try_concatenate(&results, 0)
    }

    fn recur(
        &mut self,
        node: &Node,
        layer: usize,
        inputs: &[Array],
        op: impl Fn(Option<&Array>, &[Array], usize) -> Result<[Array; 2]>,
    ) -> Result<Array> {
        self.by_sequence(node, inputs, |pass, feed, span, inputs| {
            let states = &mut pass.feeds[feed].cache.passing.states;
            let [out, state] = op(states.get(&layer), inputs, span.tokens)?;
            states.insert(layer, state);
            Ok(out)
        })
    }

    fn attend(
        &mut self,
        attention: &Attention,
        wanted_only: bool,
        feed: usize,
        span: &Span,
        inputs: &[Array],
    ) -> Result<Array> {
        let (model, cache) = (&self.backend.graph.model, &mut *self.feeds[feed].cache);
        let Layer::Attention { head_size, sliding, .. } = model.layers[attention.layer] else {
            unreachable!("attention is built with a layer of its kind")
        };
        let (layers, start) = if sliding {
            (&mut cache.passing.rings, cache.ring_start)
        } else {
            (&mut cache.lasting.0, 0)
        };
        if let [_, keys, values] = inputs {
            let new = self.backend.keys_and_values(
                attention,
                [keys.clone(), values.clone()],
                head_size,
                span,
            )?;
            let grown =
                KeysAndValues::append(layers.get(&attention.layer), new, start, span.position)?;
            layers.insert(attention.layer, grown);
        }
        let held = layers
            .get(&attention.layer)
            .ok_or_else(|| Error::new("a layer has no keys to attend to"))?;
        let view = match self.views.entry((feed, wanted_only, sliding)) {
            Entry::Occupied(view) => view.into_mut(),
            Entry::Vacant(place) => place.insert(View::of(span, model.window.filter(|_| sliding))?),
        };
        self.backend.attend(attention, held, &inputs[0], span, view)
    }
}
