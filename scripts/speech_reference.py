#!/usr/bin/env python3
"""Write what transformers' Whisper and ONNX Runtime's Kokoro give, for engine/src/speech/tests.rs.

    pip install torch transformers onnx onnxruntime   # and the espeak-ng program
    scripts/speech_reference.py engine/tests/data/speech

With another folder, and SPEECH_REFERENCE set to it, the same tests check other models, recordings and voices.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE = 16_000
ESPEAK_RATE = 22_050
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
DURATIONS = "/encoder/Gather_output_0"
# The export leaves out the inverse transform's division by its windows' overlap.
OVERLAP = 1.5

CLIPS = {
    "weather": ("en-us", "The weather will be cold in the morning."),
    "station": ("en-us", "Please tell me the way to the station."),
    "window": ("en-us", "She opened the window and looked outside."),
    "german": ("de", "Guten Morgen, wie geht es dir heute?"),
}
READINGS = [
    ("The quick brown fox jumps over the lazy dog.", 1.0, "ðə kwˈɪk bɹˈWn fˈɑks ʤˈʌmps ˈOvəɹ ðə lˈAzi dˈɔɡ."),
    ("Where is the nearest station?", 1.3, "wˌɛɹ ɪz ðə nˈɪɹəst stˈAʃən?"),
]


def write_pcm(file: Path, samples: Any) -> None:
    (np.clip(samples, -1, 1) * 32767).round().astype("<i2").tofile(file)


def espeak(voice: str, text: str) -> Any:
    wav = subprocess.check_output(["espeak-ng", "--stdout", "-s", "150", "-v", voice, text])
    samples = np.frombuffer(wav[44:], "<i2") / 32768
    length = len(samples) * RATE // ESPEAK_RATE
    return np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)


def features_of(processor: Any, samples: Any) -> Any:
    whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
    return processor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features


def transcribe(model: Any, features: Any, language: str | None = None) -> list[int]:
    tokens: list[int] = model.generate(features, task="transcribe", language=language, return_timestamps=True)[
        0
    ].tolist()
    return tokens


def recordings(folder: Path, whisper: str, others: list[Path]) -> list[dict[str, Any]]:
    """Each is some clips, with so many samples of silence after each."""
    for name, (voice, text) in CLIPS.items():
        write_pcm(folder / f"{name}.pcm", espeak(voice, text))
    english = [f"{name}.pcm" for name, (voice, _) in CLIPS.items() if voice == "en-us"]
    scripts = [[("weather.pcm", 0)], [("german.pcm", 0)]]
    scripts.append([(english[at % 3], 20_000 + 9_000 * (at % 5)) for at in range(14)])
    scripts += [[(str(file.resolve()), 0)] for file in others]
    model = WhisperForConditionalGeneration.from_pretrained(whisper, dtype="float32")
    processor = WhisperProcessor.from_pretrained(whisper)
    results = []
    for clips in scripts:
        parts = [np.pad(np.fromfile(folder / file, "<i2"), (0, gap)) for file, gap in clips]
        features = features_of(processor, np.concatenate(parts).astype(np.float32) / 32768)
        language = processor.decode(model.detect_language(features)).strip("<|>")
        results.append({"clips": clips, "language": language, "tokens": transcribe(model, features)})
    return results


def kokoro_inputs(phonemes: str, styles: Any, speed: float) -> dict[str, Any]:
    ids = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text())["model"]["vocab"]
    return {
        "input_ids": [[0, *(ids[phoneme] for phoneme in phonemes), 0]],
        "style": styles[None, (len(phonemes) - 1) % len(styles)],
        "speed": np.float32([speed]),
    }


def readings(folder: Path, voice: Path | None) -> list[dict[str, Any]]:
    # Random numbers make a voice that babbles, which serves to compare arithmetic.
    styles = np.fromfile(voice, "<f4").reshape(510, 256) if voice else np.random.default_rng(5).normal(0, 0.2, (1, 256))
    styles = styles.astype("<f4")
    styles.tofile(folder / "styles.bin")
    model = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx"))
    model.graph.output.add().name = DURATIONS
    session = onnxruntime.InferenceSession(model.SerializeToString())
    results = []
    for index, (text, speed, phonemes) in enumerate(READINGS):
        samples, frames = session.run(None, kokoro_inputs(phonemes, styles, speed))
        sound = f"kokoro-{index}.pcm"
        write_pcm(folder / sound, samples[0] / OVERLAP)
        results.append({"text": text, "speed": speed, "phonemes": phonemes, "frames": frames.tolist(), "sound": sound})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("clips", nargs="*", type=Path, help="more recordings: 16 kHz, 16-bit, raw")
    parser.add_argument("--whisper", default="openai/whisper-tiny")
    parser.add_argument("--voice", type=Path, help="a voice file; without one, a style is generated")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    reference = {
        "whisper": options.whisper,
        # The vocoder reads the phases of bins that hold only rounding noise. A generated voice amplifies that.
        "decibels": 1.5 if options.voice else 5,
        "recordings": recordings(options.folder, options.whisper, options.clips),
        "readings": readings(options.folder, options.voice),
    }
    (options.folder / "reference.json").write_text(json.dumps(reference, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
