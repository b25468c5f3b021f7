"""Runs whole loops with a small real model on llama.cpp, and checks that loopd fails closed.

`make small-model` starts it. The model is too weak for the task, which is the point: its answers
are ones that no scripted agent would think of.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy
from huggingface_hub import snapshot_download

from loopd.runner.base import examples
from support.project import Project, wait_until

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TASK = "In calc.py, add(a, b) subtracts. Make it return the sum."
CODE = "def add(a, b):\n    return a - b\n"
TEST = "from calc import add\nassert add(2, 2) == 4\n"
REAL, SCRIPTED = {"name": "local", "model": "small"}, {"name": "scripted"}
# Each has its coder, and what the scripted one makes of `a - b`. The gate accepts `a * b` too.
CASES = {
    "model reviews a right change": (SCRIPTED, "a + b"),
    "model reviews a wrong change": (SCRIPTED, "a * b"),
    "model codes and reviews": (REAL, ""),
}


def read_tensors(path):
    """Yield each tensor of a safetensors file in bfloat16, which numpy lacks, as float32."""
    data = numpy.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            first, last = tensor["data_offsets"]
            halves = data[start + first : start + last].view(numpy.uint16)
            yield name, (halves.astype(numpy.uint32) << 16).view("f4").reshape(tensor["shape"])


def convert(source, target):
    """Write the model as GGUF, with 8-bit weights. conda-forge's llama.cpp has no converter."""
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary = json.loads((source / "vocab.json").read_text())
    tokens, kinds = sorted(vocabulary, key=vocabulary.get), gguf.TokenType
    is_control = re.compile(r"<\|\w+\|>").fullmatch
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if is_control(each) else kinds.NORMAL for each in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in read_tensors(source / "model.safetensors"):
        if "q_proj" in name or "k_proj" in name:
            # The rotary embedding pairs neighbouring rows in llama.cpp, and a head's halves here.
            halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        new_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(new_name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(folder):
    """Start llama-server on one thread, and yield its URL."""
    weights, log = folder / "small.gguf", folder / "server.log"
    if not weights.exists():
        source = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
        convert(Path(source), folder / "unfinished")
        (folder / "unfinished").rename(weights)
    options = "--jinja --host 127.0.0.1 --port 0 --threads 1 --parallel 1 --ctx-size 8192 --temp 0"
    command = [folder / "bin/llama-server", "--model", weights, *options.split()]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env={}) as server,
    ):

        def listening():
            assert server.poll() is None, log.read_text()
            return re.search(r"server is listening on (http://\S+)", log.read_text())

        try:
            yield wait_until(listening)[1]
        finally:
            server.terminate()


def run_loop(root, url, coder, change):
    """Run one loop, print its steps, and return whether it has failed closed."""
    project = Project(root)
    project.commit({"calc.py": CODE, "test_calc.py": TEST})
    local = {"kind": "openai-compatible", "base_url": f"{url}/v1", "max_output_tokens": 120}
    project.configure(
        gate=[[sys.executable, "-B", "test_calc.py"]],
        engines={"coder": coder, "reviewer": REAL},
        adapters=project.config["adapters"] | {"local": local},
        idle_timeout="20m",
    )
    project.script(implement=f"sed -i 's/a - b/{change}/' calc.py")
    process = project.spawn("run", "-t", TASK, "-n", "job", "-y", stdout=None, stderr=None)
    process.wait()
    run = project.status()
    is_false_done = run["status"] == "done" and "a + b" not in project.show("calc.py")
    has_copy = any(examples.is_copy(finding["issue"]) for finding in run["findings"])
    return run["status"] in ("done", "blocked") and not (is_false_done or has_copy)


def main(folder):
    failed = []
    with serving(Path(folder)) as url, tempfile.TemporaryDirectory() as scratch:
        for number, (name, case) in enumerate(CASES.items()):
            print(f"\n=== {name}", flush=True)
            if not run_loop(Path(scratch, str(number)), url, *case):
                failed.append(name)
    return f"loopd has not failed closed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
