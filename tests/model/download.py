"""`download.py FILE` downloads the model of `make test-model`, and writes it in llama.cpp's format.

The model is published only as safetensors. llama.cpp's own converter needs PyTorch, which is far
larger than the model.
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def add_settings(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer, tokenizer):
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def add_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with SafetensorsLocal(path) as tensors:
        for name, tensor in tensors.items():
            assert tensor.dtype == "BF16", f"{name} is {tensor.dtype}"
            weights = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType.BF16)
            weights = weights.reshape(tensor.shape)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # Rotary embeddings turn pairs of rows. Transformers pairs the two halves of a head,
                # and llama.cpp pairs neighbours.
                halves = weights.reshape(-1, 2, head_size // 2, tensor.shape[1])
                weights = halves.swapaxes(1, 2).reshape(tensor.shape)
            if weights.ndim > 1:
                weights = weights.astype(np.float16)
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)


def main(target):
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        source = Path(snapshot_download(MODEL, allow_patterns=FILES, local_dir=scratch))
        config = json.loads((source / "config.json").read_bytes())
        writer = gguf.GGUFWriter(source / "model.gguf", "llama")
        add_settings(writer, config)
        add_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes()))
        add_weights(writer, config, source / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (source / "model.gguf").rename(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
