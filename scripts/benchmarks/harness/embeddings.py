"""Real embeddings: what all-MiniLM-L6-v2 (Apache-2.0) makes of each word of the GCIDE dictionary, in its context."""

import gzip
import json
import os
import re
from pathlib import Path

import numpy as np

GCIDE = Path(os.environ.get("GCIDE", "/usr/share/dictd/gcide.dict.dz"))
MODEL, LENGTH, BATCH = "Xenova/all-MiniLM-L6-v2", 32, 32


def words(rows):
    """Unit float16 rows of 384 features, in the text's order."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    vocabulary = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text())["model"]["vocab"]
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    text = gzip.decompress(GCIDE.read_bytes()).decode("latin-1")
    tokens = [vocabulary[word] for word in re.findall(r"\b[a-z]{2,}\b", text) if word in vocabulary]
    count = -(-rows // (BATCH * LENGTH))
    ends, parts = (vocabulary["[CLS]"], vocabulary["[SEP]"]), []
    for batch in np.reshape(tokens[: count * BATCH * LENGTH], (count, BATCH, LENGTH)):
        ids = np.pad(batch, ((0, 0), (1, 1)), constant_values=((0, 0), ends))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = model.run(None, inputs)[0][:, 1:-1].reshape(-1, 384)
        parts.append((states / np.linalg.norm(states, axis=1, keepdims=True)).astype(np.float16))
    return np.concatenate(parts)[:rows]
