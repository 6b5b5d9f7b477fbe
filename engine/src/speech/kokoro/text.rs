//! The half of Kokoro that works on phonemes: what each sounds like, how it is said, and for how long.

use futures_lite::future::yield_now;
use kernels::Curve;
use speech::kokoro::{MAX_PHONEMES, STYLE};

use super::{
    blocks::{LEAKY, Lstm, NORM_EPS, StyledNorm, sigmoid},
    weights::Weights,
};
use crate::speech::{
    Loaded,
    layers::{AS_IS, Conv, Dense, Memory, Norm, Runner, Signal, curved},
};

pub const PHONEME_IDS: usize = 178;
pub const WIDTH: usize = 512;
pub const PROSODY: usize = WIDTH + STYLE / 2;
/// A duration is the sum of so many sigmoids.
const DURATION_STEPS: usize = 50;

pub struct TextEncoder {
    albert: Albert,
    prosody: Vec<(Lstm, StyledNorm)>,
    duration: (Lstm, Dense),
    embeddings: Signal,
    convs: Vec<(Conv, Norm)>,
    content: Lstm,
}

impl TextEncoder {
    pub fn load(w: &mut Weights<'_>) -> Loaded<Self> {
        let (mut prosody, mut convs) = (Vec::new(), Vec::new());
        for layer in 0..3 {
            let [lstm, norm] = [0, 1]
                .map(|part| format!("/encoder/predictor/text_encoder/lstms.{}", 2 * layer + part));
            prosody.push((Lstm::load(w, &lstm, PROSODY)?, StyledNorm::load(w, &norm, WIDTH)?));
            let [conv, norm] =
                [0, 1].map(|part| format!("/encoder/text_encoder/cnn.{layer}/cnn.{layer}.{part}"));
            convs.push((
                w.conv(&conv, [WIDTH, WIDTH, 5], 1, 1)?,
                w.layer_norm(&norm, WIDTH, NORM_EPS)?,
            ));
        }
        Ok(Self {
            albert: Albert::load(w)?,
            prosody,
            duration: (
                Lstm::load(w, "/encoder/predictor/lstm", PROSODY)?,
                w.linear(
                    "/encoder/predictor/duration_proj",
                    &["linear_layer"],
                    DURATION_STEPS,
                    WIDTH,
                )?,
            ),
            embeddings: w.embeddings("/encoder/text_encoder/embedding", PHONEME_IDS, WIDTH)?,
            convs,
            content: Lstm::load(w, "/encoder/text_encoder/lstm", WIDTH)?,
        })
    }

    /// Each token's prosody, its content, and the frames that it lasts at the voice's own pace.
    pub async fn run(&self, run: &Runner, tokens: &[u32], style: &[f32]) -> [Signal; 3] {
        let styles = Signal::new(style.repeat(tokens.len()), style.len());
        let mut prosody = Signal::side_by_side(&[&self.albert.run(run, tokens).await, &styles]);
        for (lstm, norm) in &self.prosody {
            let (x, norm) = (lstm.run(run, &prosody).await, norm.of_rows(run, style));
            prosody = Signal::side_by_side(&[&run.transform(norm.alone(), &x), &styles]);
        }
        let x = self.duration.0.run(run, &prosody).await;
        let steps = run.dense(&self.duration.1, &x.values, None).values;
        let pace = |steps: &[f32]| steps.iter().copied().map(sigmoid).sum();
        let paces: Vec<f32> = steps.chunks(DURATION_STEPS).map(pace).collect();

        let mut x = embed(&self.embeddings, tokens);
        for (conv, norm) in &self.convs {
            x = run.conv(conv, AS_IS, &x);
            x = run.transform(norm.then(LEAKY), &x);
        }
        [prosody, self.content.run(run, &x).await, Signal::new(paces, 1)]
    }
}

fn embed(table: &Signal, tokens: &[u32]) -> Signal {
    let rows: Vec<&[f32]> = tokens.iter().map(|&token| table.row(token as usize)).collect();
    Signal::new(rows.concat(), table.width)
}

/// One transformer layer, applied again and again.
struct Albert {
    words: Signal,
    positions: Signal,
    segments: Signal,
    embedding_norm: Norm,
    widen: Dense,
    qkv: Dense,
    attention_out: Dense,
    attention_norm: Norm,
    up: Dense,
    down: Dense,
    hidden_norm: Norm,
    narrow: Dense,
}

impl Albert {
    const EMBEDDING: usize = 128;
    const WIDTH: usize = 768;
    const HIDDEN: usize = 2048;
    const HEAD_SIZE: usize = 64;
    const ROUNDS: usize = 12;
    const EPS: f32 = 1e-12;

    fn load(w: &mut Weights<'_>) -> Loaded<Self> {
        let (small, width, hidden) = (Self::EMBEDDING, Self::WIDTH, Self::HIDDEN);
        let table = |name: &str| format!("/encoder/bert/embeddings/{name}");
        let layer = "/encoder/bert/encoder/albert_layer_groups.0/albert_layers.0";
        let attention = &format!("{layer}/attention");
        Ok(Self {
            words: w.embeddings(&table("word_embeddings"), PHONEME_IDS, small)?,
            positions: w.embeddings(&table("position_embeddings"), MAX_PHONEMES + 2, small)?,
            segments: w.embeddings(&table("token_type_embeddings"), 2, small)?,
            embedding_norm: w.layer_norm(&table("LayerNorm"), small, Self::EPS)?,
            widen: w.linear(
                "/encoder/bert/encoder",
                &["embedding_hidden_mapping_in"],
                width,
                small,
            )?,
            qkv: w.linear(attention, &["query", "key", "value"], width, width)?,
            attention_out: w.linear(attention, &["dense"], width, width)?,
            attention_norm: w.layer_norm(&format!("{attention}/LayerNorm"), width, Self::EPS)?,
            up: w.linear(layer, &["ffn"], hidden, width)?,
            down: w.linear(layer, &["ffn_output"], width, hidden)?,
            hidden_norm: w.layer_norm(
                &format!("{layer}/full_layer_layer_norm"),
                width,
                Self::EPS,
            )?,
            narrow: w.linear("/encoder", &["bert_encoder"], WIDTH, width)?,
        })
    }

    async fn run(&self, run: &Runner, tokens: &[u32]) -> Signal {
        let mut x = embed(&self.words, tokens);
        run.add(&self.segments.row(0).repeat(tokens.len()), &mut x);
        run.add(&self.positions.values[..x.values.len()], &mut x);
        x = run.transform(self.embedding_norm.alone(), &x);
        x = run.dense(&self.widen, &x.values, None);
        let mut memory = Memory::new(x.width, Self::HEAD_SIZE, tokens.len());
        for _ in 0..Self::ROUNDS {
            yield_now().await;
            let qkv = run.dense(&self.qkv, &x.values, None);
            let attended = run.self_attend(&mut memory, 0, &qkv);
            x = run.dense(&self.attention_out, &attended.values, Some(&x.values));
            x = run.transform(self.attention_norm.alone(), &x);
            let hidden = run.dense(&self.up, &x.values, None);
            let hidden = run.transform(curved(Curve::TanhGelu), &hidden);
            x = run.dense(&self.down, &hidden.values, Some(&x.values));
            x = run.transform(self.hidden_norm.alone(), &x);
        }
        run.dense(&self.narrow, &x.values, None)
    }
}
