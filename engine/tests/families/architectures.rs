use std::fs;

use engine::backend::{cpu::CpuBackend, portable::PortableBackend};
use kernels::Isa;
use prompt::{
    CONFIG, FAMILIES, ModelConfig,
    model::{Gating, Graph, Layer, Node, Op, Stored, Vector},
};
use serde_json::Value;

use crate::case::{Case, QUANTIZED_BOUND, cases, largest_difference};

/// Fifty times what counts as a match.
const BROKEN: f32 = 0.005;

#[test]
fn every_architecture_matches_mlx_lm() {
    let cases = cases("families");
    for family in FAMILIES {
        assert!(
            cases.iter().any(|case| case.name == family.model_types[0]),
            "{:?}",
            family.model_types
        );
    }
    cases.iter().for_each(Case::check);
}

#[test]
fn quantized_at_load_the_kernels_stay_close_to_the_portable_form() {
    // The families take turns at each precision.
    for (case, bits) in cases("families")
        .iter()
        .filter(|case| case.config.quantization.is_none())
        .zip([4, 8].into_iter().cycle())
    {
        let portable: PortableBackend = case.load(&case.config, bits, Isa::best()).unwrap();
        let want = case.run(&portable, &[512], 512);
        let cpu: CpuBackend = case.load(&case.config, bits, Isa::best()).unwrap();
        let divergence = case.divergence(&case.run(&cpu, &[512], 512), &want);
        println!("{} at {bits} bits: {divergence:.1e}", case.name);
        let bound =
            if mlx_bridge::runtime::try_has_gpu().unwrap() { 0.02 } else { QUANTIZED_BOUND };
        assert!(divergence <= bound, "{} at {bits} bits: {divergence}", case.name);
    }
}

/// The logits of the first tokens, or none if the checkpoint does not load so.
fn opening(case: &Case, config: &ModelConfig) -> Option<Vec<f32>> {
    Some(case.run(&case.load::<CpuBackend>(config, 16, Isa::best()).ok()?, &[24], 24))
}

fn remove(json: &mut Value, key: &str) -> bool {
    let Some(object) = json.as_object_mut() else { return false };
    let here = object.remove(key).is_some();
    object.values_mut().map(|inner| remove(inner, key)).filter(|&found| found).count() > 0 || here
}

#[test]
fn ignoring_any_setting_breaks_the_match() {
    for case in cases("families") {
        let (file, want) = (case.folder.join(CONFIG), opening(&case, &case.config).unwrap());
        for key in &case.features {
            let mut json: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
            assert!(remove(&mut json, key), "{} has no {key}", case.name);
            let got = ModelConfig::parse(&json.to_string(), &file)
                .ok()
                .and_then(|config| opening(&case, &config));
            assert!(
                got.is_none_or(|got| largest_difference(&got, &want) > BROKEN),
                "{} without {key}",
                case.name
            );
        }
    }
}

/// Each way to drop one feature from one node.
fn without_a_feature(node: &Node) -> Vec<Node> {
    fn each<T: Copy>(whole: T, op: fn(T) -> Op, drops: &[fn(&mut T)]) -> Vec<Op> {
        drops
            .iter()
            .map(|drop| {
                let mut part = whole;
                drop(&mut part);
                op(part)
            })
            .collect()
    }
    let ops = match node.op {
        Op::Linear { matrix, .. } => vec![Op::Linear { matrix, norm: None }],
        // A cap that nothing reaches passes its input on.
        Op::Norm { .. } | Op::Scale { .. } | Op::SoftCap { .. } | Op::Gate(_) => {
            vec![Op::SoftCap { cap: 300.0 }]
        }
        Op::Attention(attention) => each(
            attention,
            Op::Attention,
            &[
                |a| a.rope = None,
                |a| a.sinks = None,
                |a| a.scale *= 1.2,
                |a| a.norms[0] = None,
                |a| a.norms[1] = None,
                |a| a.norms[2] = None,
            ],
        ),
        Op::Experts(experts) => each(
            experts,
            Op::Experts,
            &[|e| e.renormalized ^= true, |e| e.gains = None, |e| e.chosen = 1],
        ),
        Op::Convolution { layer, weight, bias, activated } => vec![
            Op::Convolution { layer, weight, bias: None, activated },
            Op::Convolution { layer, weight, bias, activated: false },
        ],
        Op::DeltaRule(rule) => each(
            rule,
            Op::DeltaRule,
            &[|r| r.step_biases = r.log_decay_rates, |r| r.log_decay_rates = r.step_biases],
        ),
        Op::Embed { .. } | Op::WantedRows => Vec::new(),
    };
    let nodes = ops.into_iter().map(|op| Node { op, ..node.clone() });
    nodes
        .chain([Node { residual: None, ..node.clone() }])
        .filter(|changed| changed != node)
        .collect()
}

/// Whether a factor on this node's output would only reach norms.
fn only_normed(graph: &Graph, node: usize) -> bool {
    let mut readers = graph
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, later)| later.reads().any(|input| input == node));
    node + 1 < graph.nodes.len()
        && readers.all(|(index, later)| {
            later.residual.is_none_or(|residual| residual.node != node)
                && match later.op {
                    Op::Norm { .. } | Op::Linear { norm: Some(_), .. } => true,
                    Op::Gate(_) | Op::Linear { .. } | Op::WantedRows => {
                        later.inputs[0].node == node && only_normed(graph, index)
                    }
                    _ => false,
                }
        })
}

#[test]
fn dropping_any_feature_breaks_the_match() {
    type Change = fn(&mut Graph);
    let everywhere: [(&str, Change); 5] = [
        ("biases", |graph| graph.matrices.iter_mut().for_each(|matrix| matrix.has_bias = false)),
        ("its activation", |graph| {
            graph.matrices.iter_mut().flat_map(|matrix| &mut matrix.gating).for_each(|gating| {
                *gating = match *gating {
                    Gating::Clamped { steepness, .. } => {
                        Gating::Clamped { steepness, limit: f32::MAX }
                    }
                    Gating::Silu => Gating::Gelu,
                    _ => Gating::Silu,
                }
            })
        }),
        ("RoPE's magnitude", |graph| graph.ropes.iter_mut().for_each(|rope| rope.magnitude = 1.0)),
        ("windows", |graph| {
            for layer in &mut graph.layers {
                if let Layer::Attention { sliding, .. } = layer {
                    *sliding = false
                }
            }
        }),
        ("the norms' offset", |graph| {
            for vector in &mut graph.vectors {
                if let Vector::Tensor { stored: stored @ Stored::LessOne, .. } = vector {
                    *stored = Stored::AsItIs
                }
            }
        }),
    ];
    let mut tried = Vec::new();
    for case in cases("families").iter().filter(|case| !case.name.ends_with("-makers")) {
        let (graph, want) = (&case.config.graph, opening(case, &case.config).unwrap());
        let mut check = |what: String, change: &dyn Fn(&mut Graph)| {
            let mut config = case.config.clone();
            change(&mut config.graph);
            if config.graph != *graph {
                let difference = largest_difference(&opening(case, &config).unwrap(), &want);
                assert!(
                    difference.is_nan() || difference > BROKEN,
                    "{} without {what}: {difference}",
                    case.name
                );
                tried.push(what);
            }
        };
        everywhere.iter().for_each(|(what, change)| check(what.to_string(), change));
        for (index, node) in graph.nodes.iter().enumerate() {
            // A norm undoes whatever only scales its input.
            let only_scales = |changed: &Node| match (node.op, changed.op) {
                (Op::Experts(old), Op::Experts(new)) => old.renormalized != new.renormalized,
                (op, _) => matches!(op, Op::Scale { .. }),
            };
            for changed in without_a_feature(node) {
                if !(only_scales(&changed) && node.residual.is_none() && only_normed(graph, index))
                {
                    check(format!("{node:?}, as {changed:?}"), &|graph| {
                        graph.nodes[index] = changed.clone()
                    });
                }
            }
        }
    }
    println!("{} features were dropped in turn", tried.len());
    assert!(everywhere.iter().all(|(what, _)| tried.contains(&what.to_string())));
}
