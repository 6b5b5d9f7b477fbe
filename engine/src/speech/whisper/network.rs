//! Whisper's encoder and decoder.

use futures_lite::future::yield_now;
use kernels::{Curve, Write};
use speech::whisper::{Config, HEAD_SIZE};

use super::weights::Weights;
use crate::speech::{
    Loaded,
    layers::{AS_IS, Conv, Dense, Memory, Norm, Runner, Signal, curved},
};

const QKV: [&str; 3] = ["q_proj", "k_proj", "v_proj"];

pub struct Encoder {
    stem: [Conv; 2],
    positions: Vec<f32>,
    layers: Vec<EncoderLayer>,
    norm: Norm,
}

struct EncoderLayer {
    attention_norm: Norm,
    qkv: Conv,
    attention_out: Conv,
    hidden_norm: Norm,
    up: Conv,
    down: Conv,
}

impl Encoder {
    pub fn load(w: &mut Weights<'_>, config: &Config) -> Loaded<Self> {
        let (width, stack) = (config.width, config.encoder);
        let layer = |index| {
            let layer = &format!("encoder.layers.{index}");
            let attention = &format!("{layer}.self_attn");
            Ok(EncoderLayer {
                attention_norm: w.norm(&format!("{attention}_layer_norm"))?,
                qkv: w.pointwise(attention, &QKV, [width, width])?,
                attention_out: w.pointwise(attention, &["out_proj"], [width, width])?,
                hidden_norm: w.norm(&format!("{layer}.final_layer_norm"))?,
                up: w.pointwise(layer, &["fc1"], [stack.hidden, width])?,
                down: w.pointwise(layer, &["fc2"], [width, stack.hidden])?,
            })
        };
        Ok(Self {
            layers: (0..stack.layers).map(layer).collect::<Loaded<_>>()?,
            stem: [
                w.conv("encoder.conv1", config.mel_bins, 1)?,
                w.conv("encoder.conv2", width, 2)?,
            ],
            positions: w.values("encoder.embed_positions.weight", &[stack.positions, width])?,
            norm: w.norm("encoder.layer_norm")?,
        })
    }

    pub async fn run(&self, run: &Runner, features: &Signal) -> Signal {
        let gelu = curved(Curve::Gelu);
        let x = run.conv(&self.stem[0], AS_IS, features);
        let x = run.conv(&self.stem[1], gelu, &x);
        let mut x = run.transform(gelu, &x);
        run.add(&self.positions, &mut x);
        let mut memory = Memory::new(x.width, HEAD_SIZE, x.rows());
        let (mut qkv, mut hidden) = Default::default();
        for layer in &self.layers {
            yield_now().await;
            run.conv_into(&layer.qkv, layer.attention_norm.alone(), &x, &mut qkv, Write::Over);
            let attended = run.self_attend(&mut memory, 0, &qkv);
            run.conv_into(&layer.attention_out, AS_IS, &attended, &mut x, Write::Add);
            yield_now().await;
            run.conv_into(&layer.up, layer.hidden_norm.alone(), &x, &mut hidden, Write::Over);
            run.conv_into(&layer.down, gelu, &hidden, &mut x, Write::Add);
        }
        run.transform(self.norm.alone(), &x)
    }
}

pub struct Decoder {
    /// Also the head.
    embeddings: Dense,
    positions: Signal,
    layers: Vec<DecoderLayer>,
    norm: Norm,
}

struct DecoderLayer {
    own_norm: Norm,
    own_qkv: Dense,
    own_out: Dense,
    sound_norm: Norm,
    sound_query: Dense,
    sound_keys_and_values: Conv,
    sound_out: Dense,
    hidden_norm: Norm,
    up: Dense,
    down: Dense,
}

/// The decoder, partway through a window.
pub struct Sequence<'a> {
    decoder: &'a Decoder,
    /// For each layer, of the tokens and of the sound.
    memories: Vec<[Memory; 2]>,
    position: usize,
}

impl Decoder {
    pub fn load(w: &mut Weights<'_>, config: &Config) -> Loaded<Self> {
        let (width, stack) = (config.width, config.decoder);
        let layer = |index| {
            let layer = &format!("decoder.layers.{index}");
            let (own, sound) = (&format!("{layer}.self_attn"), &format!("{layer}.encoder_attn"));
            Ok(DecoderLayer {
                own_norm: w.norm(&format!("{own}_layer_norm"))?,
                own_qkv: w.dense(own, &QKV, [width, width])?,
                own_out: w.dense(own, &["out_proj"], [width, width])?,
                sound_norm: w.norm(&format!("{sound}_layer_norm"))?,
                sound_query: w.dense(sound, &QKV[..1], [width, width])?,
                sound_keys_and_values: w.pointwise(sound, &QKV[1..], [width, width])?,
                sound_out: w.dense(sound, &["out_proj"], [width, width])?,
                hidden_norm: w.norm(&format!("{layer}.final_layer_norm"))?,
                up: w.dense(layer, &["fc1"], [stack.hidden, width])?,
                down: w.dense(layer, &["fc2"], [width, stack.hidden])?,
            })
        };
        Ok(Self {
            layers: (0..stack.layers).map(layer).collect::<Loaded<_>>()?,
            embeddings: w.embeddings("decoder.embed_tokens.weight", config.vocabulary)?,
            positions: Signal::new(
                w.values("decoder.embed_positions.weight", &[stack.positions, width])?,
                width,
            ),
            norm: w.norm("decoder.layer_norm")?,
        })
    }

    pub async fn start(&self, run: &Runner, encoded: &Signal) -> Sequence<'_> {
        let (mut memories, mut projected) = (Vec::new(), Signal::default());
        for layer in &self.layers {
            yield_now().await;
            let [own, mut sound] = [&self.positions, encoded]
                .map(|seen| Memory::new(seen.width, HEAD_SIZE, seen.rows()));
            run.conv_into(
                &layer.sound_keys_and_values,
                AS_IS,
                encoded,
                &mut projected,
                Write::Over,
            );
            run.remember(&mut sound, projected.split(), encoded.rows());
            memories.push([own, sound]);
        }
        Sequence { decoder: self, memories, position: 0 }
    }
}

impl Sequence<'_> {
    /// Returns the logits of the token after this one.
    pub fn feed(&mut self, run: &Runner, token: u32) -> Vec<f32> {
        let Decoder { embeddings, positions, layers, norm } = self.decoder;
        let normed_product = |norm: &Norm, layer: &Dense, x: &Signal| {
            let normed = run.transform(norm.alone(), x);
            run.dense(layer, &normed.values, None)
        };
        let mut x = embeddings.row(token as usize);
        run.add(positions.row(self.position), &mut x);
        for (layer, [own, sound]) in layers.iter().zip(&mut self.memories) {
            let qkv = normed_product(&layer.own_norm, &layer.own_qkv, &x);
            let attended = run.self_attend(own, self.position, &qkv);
            x = run.dense(&layer.own_out, &attended.values, Some(&x.values));

            let query = normed_product(&layer.sound_norm, &layer.sound_query, &x);
            let attended = run.attend(sound, query.view(), 1);
            x = run.dense(&layer.sound_out, &attended.values, Some(&x.values));

            let hidden = normed_product(&layer.hidden_norm, &layer.up, &x);
            let hidden = run.transform(curved(Curve::Gelu), &hidden);
            x = run.dense(&layer.down, &hidden.values, Some(&x.values));
        }
        self.position += 1;
        normed_product(norm, embeddings, &x).values
    }
}
