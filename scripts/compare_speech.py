#!/usr/bin/env python3
"""Time mlxchat's speech, through its server, beside transformers, faster-whisper and ONNX Runtime.

    pip install torch transformers faster-whisper onnx onnxruntime
    scripts/compare_speech.py target/release/mlxchat KOKORO_FOLDER CLIP.pcm...

Clips are English, raw, 16 kHz and 16-bit. All sides decode greedily, with the language given and their models
loaded. They take turns, and each figure is the median of the rounds.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

# First, since it may need a newer C++ library than the others would load.
import torch  # isort: skip
import numpy as np
import onnxruntime
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from speech_reference import RATE, READINGS, features_of, kokoro_inputs, transcribe

THREADS = os.cpu_count() or 1
SPOKEN_RATE = 24_000
PASSAGE = (
    "When the ferry finally left the harbour, an hour late and with half its seats empty, the rain had stopped, "
    "and we could see the whole line of the coast as far as the lighthouse. Nobody spoke. A boy was counting gulls, "
    "while his sister slept against the window with 3 books open on her knees."
)


def post(url: str, kind: str, body: bytes) -> bytes:
    request = urllib.request.Request(url, body, {"Content-Type": kind})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        answer: bytes = response.read()
    return answer


def our_tokens(url: str, pcm: bytes) -> list[int]:
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, RATE, 0, "NONE", ""))
        wav.writeframes(pcm)
    fields = {"model": b"default", "language": b"en", "response_format": b"verbose_json", "file": file.getvalue()}
    heading = '--border\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'
    form = b"".join(heading.format(name).encode() + value + b"\r\n" for name, value in fields.items())
    answer = post(f"{url}/audio/transcriptions", "multipart/form-data; boundary=border", form + b"--border--\r\n")
    return [token for segment in json.loads(answer)["segments"] for token in segment["tokens"]]


def our_seconds(url: str, text: str) -> float:
    request = {"model": "default", "input": text, "voice": "af_heart", "response_format": "pcm"}
    return len(post(f"{url}/audio/speech", "application/json", json.dumps(request).encode())) / 2 / SPOKEN_RATE


def race(sides: dict[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    """Each side's median time, and what it gave."""
    runs: dict[str, list[tuple[float, Any]]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            time.sleep(0.25)  # The last side's threads stop spinning.
            start = time.perf_counter()
            result = side()
            runs[name].append((time.perf_counter() - start, result))
    return {name: (statistics.median(took for took, _ in run), run[-1][1]) for name, run in runs.items()}


def compare_whisper(url: str, name: str, clip: Path, rounds: int, converted: str) -> None:
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype="float32")
    processor = WhisperProcessor.from_pretrained(name)
    pcm = clip.read_bytes()
    samples = np.frombuffer(pcm, "<i2").astype(np.float32) / 32768

    def faster(precision: str) -> Callable[[], list[int]]:
        peer = WhisperModel(converted, compute_type=precision, cpu_threads=THREADS)
        options = {"language": "en", "beam_size": 1, "temperature": 0, "condition_on_previous_text": False}
        return lambda: [token for segment in peer.transcribe(samples, **options)[0] for token in segment.tokens]

    sides = {
        "mlxchat": lambda: our_tokens(url, pcm),
        "transformers": lambda: transcribe(model, features_of(processor, samples), "en"),
        "faster-whisper float32": faster("float32"),
        "faster-whisper int8": faster("int8"),
    }
    our_tokens(url, b"")
    results = race(sides, rounds)
    print(f"{clip.name}, {len(samples) / RATE:.0f} s")
    for side, (took, tokens) in results.items():
        same = "equal to" if tokens == results["transformers"][1] else "not"
        print(
            f"  {side}: {took:.2f} s, {took / results['mlxchat'][0]:.2f}x ours, {len(tokens)} tokens, {same} transformers'"
        )


def compare_kokoro(url: str, folder: Path, rounds: int) -> None:
    text, _, phonemes = READINGS[0]
    session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
    inputs = kokoro_inputs(phonemes, np.fromfile(folder / "voices/af_heart.bin", "<f4").reshape(-1, 256), 1)
    sides = {
        "mlxchat, a sentence": lambda: our_seconds(url, text),
        "ONNX Runtime, that sentence": lambda: session.run(None, inputs)[0].size / SPOKEN_RATE,
        "mlxchat, a passage": lambda: our_seconds(url, PASSAGE),
    }
    our_seconds(url, "Ready.")
    for side, (took, seconds) in race(sides, rounds).items():
        print(f"{side}: {seconds:.1f} s of speech in {took:.2f} s, {seconds / took:.1f}x real time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("kokoro", type=Path)
    parser.add_argument("clips", nargs="*", type=Path)
    parser.add_argument("--whisper", default="openai/whisper-base")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as home:
        models = f'[speech]\nwhisper_model = "{options.whisper}"\nkokoro_model = "{options.kokoro.resolve()}"\n'
        Path(home, "config.toml").write_text(models)
        converted = TransformersConverter(options.whisper, copy_files=["tokenizer.json"]).convert(f"{home}/converted")
        command, environment = [options.binary, "serve", "--port", "0"], os.environ | {"MLXCHAT_HOME": home}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]
                for clip in options.clips:
                    compare_whisper(url, options.whisper, clip, options.rounds, converted)
                compare_kokoro(url, options.kokoro, options.rounds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
