"""Words that are common in routes and in models' names.

A word need not be here to stay in a label: the list also teaches `words` which letters follow which.
"""

_ROUTES = """
access account accounts action add admin agent agents analysis analyze answer api app application apply ask
assistants async audio auth balance batch batches blobs bot bulk cache callback cancel caption channel chat
check chunk classification classifier classify client cluster collection collections completion completions
compute config content context conversation convert copy count create current custom data dataset datasets
debug decode default delete deploy deployment deployments describe detect detection detector detokenize dev
docs document documents download edit edits embed embedding embeddings encode encoder endpoint endpoints
engine engines evaluate event events execute explain export extract extraction feature features feedback
fetch file files filter fine forecast format fraud function gateway generate generation generations get
graph graphql group grpc handler health healthz history home hook hooks http image images import index infer
inference info ingest input insert internal invocations invoke item items job jobs json key keys label
language latest list live load login logout logs management match media message messages metadata metrics
model models moderations name new node notify object ocr open openai openapi output page parse payment ping
pipeline policy pooling post predict prediction predictions preview private process prod product production
profile project projects prompt props proxy public pull push query question queue rank ranker ranking read
ready realtime recognize recommend recommendation refresh register remove render report repository request
rerank reranker response responses result results retrieve review revoke route router run runs sample save
schema score search secret segment segmentation send sentence sentiment serve server service services
serving session sessions settings show similarity slots source sparse speech staging start state static
stats status stop storage store stream submit summarize summary sync system tags task tasks template test
text threads token tokenize tokens tool tools train training transcribe transcriptions transform translate
translation translations tuning unload update upload uploads upscale user users validate value variations
vector vectors verify version versions video view vision voice web webhook webhooks worker workers workflow
workflows write
"""
_MODELS = """
adapter albert all alpha audio awq bart base bert beta bf bge big bit blip bloom bnb boost cased catboost
claude clip cnn code coder cohere cross deberta deep deepseek dense diffusion dino distil distilbert distill
dynamic efficientnet electra en english ensemble face falcon fast finetuned flan flash flux fp gbm gemini
gemma ggml gguf glm google gpt gptq granite gte hf high img instruct int it jina keras large light lite
llama llava llm lm lora lstm marco mask math max medium meta micro mini mistral mixtral mobilenet mpnet ms
multi multilingual nano nemo nemotron net nli nomic nvidia onnx opt oss paraphrase patch phi plus
postprocessing preprocessing pro python pytorch qa quantized qwen rcnn reasoning resnet roberta safetensors
sdxl sklearn small smol squad stable svm tensorflow tensorrt thinking tiny torch transformer transformers
trt tts turbo txt uncased vec vgg vit vl vllm wav whisper xgboost xl xlm xxl yolo yolov
"""
_EVERYDAY = """
about after back bank book box buy by call city day down each first flow food for from good hand help how
job just keep know layer left level line link local look low make map money move my news next night now
number of off old on order other out over people place play point quick right safe shop should side sign
size sound spam team than the thing time to top town type under up way week what when where which with word
work world year young zero zone
"""

WORDS = frozenset((_ROUTES + _MODELS + _EVERYDAY).split())
