use kernels::{Isa, Sampler};
use mlx_bridge::Array;

use super::{
    Backend, Draw, NO_TOKEN,
    portable::PortableBackend,
    tests::{logits, on_cpu, vector},
};
use crate::testing::{Tiny, VOCABULARY, load, options, tokens};

#[test]
fn both_forms_draw_the_same_tokens() {
    let folder = Tiny::new().write();
    let cpu = on_cpu(folder.path(), 16);
    let portable: PortableBackend = load(folder.path(), 16, &options(Isa::best(), 1)).unwrap();
    let mut rows = logits(&cpu, &tokens(6, 40), 40);
    rows[5] = f32::NAN;
    let rows = Array::try_from_slice(&rows, &[40, VOCABULARY]).unwrap();
    let plain = Sampler {
        temperature: 0.6,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repetition_penalty: 1.0,
        seed: 7,
    };
    let offsets: Vec<f32> = (0..VOCABULARY).map(|token| [-1e20, 0.0, 1.5][token % 3]).collect();
    let offsets = Array::try_from_slice(&offsets, &[VOCABULARY]).unwrap();
    for sampler in [
        plain,
        Sampler { temperature: 0.0, repetition_penalty: 3.0, ..plain },
        Sampler { top_k: 5, ..plain },
        Sampler { top_p: 0.5, ..plain },
        Sampler { top_p: 0.0, ..plain },
        Sampler { min_p: 0.3, ..plain },
        Sampler { top_k: 40, top_p: 0.8, min_p: 0.1, repetition_penalty: 1.5, ..plain },
    ] {
        let recent = |row| (row % 2 == 1).then(|| vector(&tokens(7, 600)));
        let draw = |position: usize| Draw {
            sampler,
            position,
            recent: recent(position),
            offsets: (position % 3 == 1).then(|| offsets.clone()),
        };
        let draws: Vec<_> = (0..40).map(draw).collect();
        let got = cpu.sample(&rows, &draws).unwrap().try_to_vec::<u32>().unwrap();
        assert_eq!(
            got,
            portable.sample(&rows, &draws).unwrap().try_to_vec::<u32>().unwrap(),
            "{sampler:?}"
        );
        assert!(got[0] == NO_TOKEN && !got[1..].contains(&NO_TOKEN));
        assert!(got[1..].iter().step_by(3).all(|token| token % 3 != 0));
    }
}
