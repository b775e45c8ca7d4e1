"""Embeds image.png and a text through each client, at the server that the argument names, into results.npz."""

import base64
import os
import sys
from pathlib import Path

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it would fetch a price list

import litellm
import numpy as np
from infinity_client import Client, models
from infinity_client.api.default import embeddings
from langchain_community.embeddings import InfinityEmbeddings
from langchain_openai import OpenAIEmbeddings

server, text = sys.argv[1], "a cat"
image = f"data:image/png;base64,{base64.b64encode(Path('image.png').read_bytes()).decode()}"


def through_litellm(provider, given, **options):
    answer = litellm.embedding(f"{provider}/siglip", [given], api_base=f"{server}/v1", api_key="unused", **options)
    return answer.data[0]["embedding"]


def through_infinity(body):
    return embeddings.sync(client=Client(server), body=body).data[0].embedding


langchain = OpenAIEmbeddings(base_url=f"{server}/v1", api_key="unused", check_embedding_ctx_length=False)
results = {
    "LiteLLM as OpenAI, text": through_litellm("openai", text),
    "LiteLLM as vLLM, text": through_litellm("hosted_vllm", text),
    "LiteLLM as Infinity, image": through_litellm("infinity", image, modality="image"),
    "LiteLLM as Jina, image": through_litellm("jina_ai", image),
    "Infinity, text": through_infinity(models.OpenAIEmbeddingInputText([text])),
    "Infinity, image": through_infinity(models.OpenAIEmbeddingInputImage([image])),
    "LangChain as OpenAI, text": langchain.embed_query(text),
    "LangChain as OpenAI, image": langchain.embed_documents([image])[0],
    "LangChain as Infinity, text": InfinityEmbeddings(model="siglip", infinity_api_url=server).embed_query(text),
}
np.savez("results.npz", **results)
