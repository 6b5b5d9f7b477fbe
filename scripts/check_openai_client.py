"""Checks a running `mlxchat serve` with OpenAI's own client.

    pip install openai
    python scripts/check_openai_client.py http://127.0.0.1:8080/v1 [CHECK...]

The served model must be able to call tools, as SmolLM2-1.7B-Instruct can. The `audio` check needs
both speech models on disk, and runs only when it is named.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import openai

Check = Callable[[openai.OpenAI, str], object]

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER: Any = {
    "type": "function",
    "function": {"name": "get_weather", "description": "Today's weather", "parameters": CITY},
}
SHORT: Any = {
    "temperature": 0,
    "max_completion_tokens": 64,
    "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
}


def saying(text: str) -> Any:
    return [{"role": "user", "content": text}]


def streaming(client: openai.OpenAI, model: str) -> object:
    question = saying("What is the capital of France? Answer in one sentence.")
    whole = client.chat.completions.create(model=model, messages=question, **SHORT)
    *chunks, last = client.chat.completions.create(
        model=model, messages=question, stream=True, stream_options={"include_usage": True}, **SHORT
    )
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == whole.choices[0].message.content and "Paris" in text
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert not last.choices and last.usage.total_tokens == whole.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens > 0
    return text, last.usage.model_dump(exclude_none=True)


def completions(client: openai.OpenAI, model: str) -> object:
    reply = client.completions.create(model=model, prompt="1, 2, 3, 4,", temperature=0, stop=" 7")
    assert reply.choices[0].text == " 5, 6,"
    return reply.choices[0].text


def tools(client: openai.OpenAI, model: str) -> object:
    chat = saying("What is the weather in Lisbon?")
    with client.chat.completions.stream(model=model, messages=chat, tools=[WEATHER], **SHORT) as stream:
        choice = stream.get_final_completion().choices[0]
    assert choice.finish_reason == "tool_calls" and choice.message.tool_calls
    call = choice.message.tool_calls[0]
    assert json.loads(call.function.arguments) == {"city": "Lisbon"}
    chat += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "23 C and sunny"}]
    answer = client.chat.completions.create(model=model, messages=chat, tools=[WEATHER], tool_choice="none", **SHORT)
    assert "23" in answer.choices[0].message.content
    return call.function.arguments, answer.choices[0].message.content


def forced_tool(client: openai.OpenAI, model: str) -> object:
    strict: Any = {**WEATHER, "function": {**WEATHER["function"], "strict": True}}
    reply = client.chat.completions.parse(
        model=model, messages=saying("I love Oslo."), tools=[strict], tool_choice="required", **SHORT
    )
    calls = reply.choices[0].message.tool_calls
    assert calls and list(json.loads(calls[0].function.arguments)) == ["city"]
    return calls[0].function.arguments


def schema(client: openai.OpenAI, model: str) -> object:
    reply = client.chat.completions.create(
        model=model,
        messages=saying("What is the capital of Japan?"),
        response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}},
        **SHORT,
    )
    assert json.loads(reply.choices[0].message.content) == {"city": "Tokyo"}
    return reply.choices[0].message.content


def errors(client: openai.OpenAI, model: str) -> object:
    cases: list[tuple[dict[str, Any], type[openai.APIStatusError], str]] = [
        ({"model": "maker/absent"}, openai.NotFoundError, "model_not_found"),
        ({"logprobs": True}, openai.BadRequestError, "unsupported_parameter"),
        ({"messages": saying("a " * 500_000)}, openai.BadRequestError, "context_length_exceeded"),
        ({"messages": saying("a" * 9_000_000)}, openai.APIStatusError, "request_too_large"),
    ]
    for fields, kind, code in cases:
        request: Any = {"model": model, "messages": saying("Hi"), "stream": True, **fields}
        try:
            client.chat.completions.create(**request)
        except kind as error:
            assert error.code == code, error
        else:
            raise AssertionError(f"no {code}")
    return [code for _, _, code in cases]


def audio(client: openai.OpenAI, _model: str) -> object:
    sentence = "The quick brown fox jumps over the lazy dog."
    sound = client.audio.speech.create(model="tts-1", voice="af_heart", input=sentence).read()
    heard = client.audio.transcriptions.create(model="whisper-1", file=("fox.wav", sound))
    assert heard.text.lower().rstrip(".") == sentence.lower().rstrip("."), heard.text
    return heard.text


def main() -> None:
    url, *names = sys.argv[1:]
    key = os.environ.get("MLXCHAT_API_KEY", "none")
    client = openai.OpenAI(base_url=url, api_key=key, max_retries=0)
    model = client.models.retrieve(client.models.list().data[0].id).id
    usual: list[Check] = [streaming, completions, tools, forced_tool, schema, errors]
    for check in [*usual, audio] if names else usual:
        if not names or check.__name__ in names:
            print(f"{check.__name__}: {check(client, model)}", flush=True)


if __name__ == "__main__":
    main()
