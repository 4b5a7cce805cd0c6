"""An embedding server as people write one: FastAPI and all-MiniLM-L6-v2, with no bound on the batch."""

import os

import torch
from fastapi import FastAPI, Request
from pydantic import BaseModel
from transformers import AutoModel, AutoTokenizer

from headroom.middleware import ASGIMiddleware

tokenizer = AutoTokenizer.from_pretrained(os.environ["MODEL_FOLDER"])
model = AutoModel.from_pretrained(os.environ["MODEL_FOLDER"]).eval()
app = FastAPI()
app.add_middleware(ASGIMiddleware)


class Texts(BaseModel):
    inputs: list[str]


def embeddings(texts):
    tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    with torch.inference_mode():
        return model(**tokens).last_hidden_state.mean(dim=1).tolist()


@app.post("/embed")
def embed(texts: Texts):
    return embeddings(texts.inputs)


@app.post("/classify")
def classify(texts: Texts):
    """Its cost is flat, since it reads only the first few texts."""
    return embeddings(texts.inputs[:8])


@app.post("/upload")
async def upload(request: Request):
    return sum([len(chunk) async for chunk in request.stream()])
