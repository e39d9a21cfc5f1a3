batchd(1)

# NAME

batchd - serve ONNX and Hugging Face models and batch their requests

# SYNOPSIS

*batchd* _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

batchd serves ONNX models over the Open Inference Protocol (KServe v2), by HTTP
and gRPC. It runs waiting requests together. On the CPU, a request gets the same
answer alone or in a batch, bit for bit.

A Hugging Face text model also answers the APIs of OpenAI, Cohere, Ollama and
Text Embeddings Inference.

_MODEL_ is an .onnx file, named after its stem; one model's folder; a
repository of NAME/VERSION/model.onnx, NAME/model.onnx and NAME.onnx entries; or
hf://ORG/NAME[@REVISION], a model of the Hugging Face hub, which is downloaded
unless the hub's cache has it.

_ADDR_ is HOST:PORT, [IPV6]:PORT or unix:PATH. _TIME_ carries a unit, as in
500us or 30s.

# OPTIONS

*-h*, *--help*
	Show the commands, or after a command, its options.

*--version*
	Show the version.

# COMMANDS

## batchd serve [MODEL]... [OPTION]...

Serves in the foreground and logs to standard error. Options override the file.

*-c*, *--config* _FILE_
	Read settings from a file; see *batchd.conf*(5).

*--listen* _ADDR_
	Serve HTTP/1.1 and gRPC there. Repeatable. The default is 127.0.0.1:8000 and
	127.0.0.1:8001.

*--set* _SECTION_._KEY_=_VALUE_
	Set one key. model._NAME_._KEY_=_VALUE_ sets it for one model.

## batchd check [MODEL]... [OPTION]...

Validates the settings and loads the models, without listening. It takes the
arguments of *serve*: *-c* or *--config*, *--listen* and *--set*. It exits with
1 if a model fails to load or would be skipped, or if a folder holds no model.

## batchd pull [hf://ORG/NAME[@REVISION]]... [OPTION]...

Downloads models from the hub into its cache, or brings them up to date, and
prints the folder of each. They then start with no network. A pull that was
interrupted resumes.

*-c*, *--config* _FILE_
	Also pull the models that this config file names.

## batchd run MODEL REQUEST.json

Answers one infer request without a server, and prints the reply as JSON. A
request of - is read from standard input.

## batchd inspect [OPTION]... MODEL

Shows a model's inputs and outputs, the steps that run it, whether a GPU could
run it, and a request to try.

*--request*
	Print only the request, as JSON.

## batchd bench NAME [OPTION]...

Sends infer requests for the model that a running server knows as _NAME_, and
reports throughput, latency and the mean batch size.

*--address* _ADDR_
	The server. The default is 127.0.0.1:8000.

*--request* _FILE_
	JSON requests to send in turn; - is standard input. Repeatable. Without it,
	one is made up from the model's metadata.

*--extent* _N_
	In a made-up request, the extent of every free axis but the first (32).

*--binary*
	Send and receive tensors as raw bytes.

*--connections* _N_
	Each has one request in flight (32, or 256 with *--rate*).

*--rate* _N_
	Send _N_ requests a second, and count latency from when each was due.
	Without it, each connection sends as soon as it is answered.

*--count* _N_
	Stop after _N_ requests.

*--duration* _TIME_
	Stop sending after _TIME_ (10s, or no limit with *--count*).

*--warmup* _TIME_
	Send for _TIME_ before measuring (1s, or 0 with *--count*).

*--timeout* _TIME_
	Give up on a reply after _TIME_ (60s).

*--json*
	Print one JSON object in place of the table.

## batchd top [OPTION]...

Shows each model's requests a second, mean batch size, queue, latency and errors,
from a running server's metrics.

*--address* _ADDR_
	The server. The default is 127.0.0.1:8000.

*--interval* _TIME_
	The time between updates (1s).

*--count* _N_
	Stop after _N_ updates.

## batchd profile [MODEL [REQUEST.json]] [OPTION]...

Shows where the time goes, by node and op. With a _MODEL_ it runs that without a
server. Otherwise it reads a running server's profiler.

*--address* _ADDR_
	The server. The default is 127.0.0.1:8000.

*--batch* _N_
	Copies of the request in a batch (4).

*--count* _N_
	Batches to measure, after one that warms up (5).

*--precisions*
	Load the _MODEL_ in each precision that this CPU has, and show the speed of each
	and its error against fp32 instead.

*--top* _N_
	The most rows to show in a table (20).

# SIGNALS

*SIGHUP*
	Read the settings again, and look for new, changed and deleted models. If the
	new settings are bad, the old ones stay.

*SIGTERM*, *SIGINT*
	Fail readiness, go on serving for *shutdown_delay*, answer what was accepted
	and exit with 0. A second signal cuts that short.

# ENVIRONMENT

*BATCHD_API_KEY*
	The key that *bench*, *top* and *profile* send.

*OTEL_SERVICE_NAME*
	The name of the service in the traces that go to *otlp_endpoint*; batchd by default.

*SSL_CERT_FILE*, *SSL_CERT_DIR*
	The authorities that they trust, for an address of https://HOST:PORT, and that
	downloads trust.

*HF_TOKEN*
	The token for private and gated models. Without it, the one in
	$HF_HOME/token is used.

*HF_ENDPOINT*
	The hub, or a mirror of it. The default is https://huggingface.co.

*HF_HOME*, *HF_HUB_CACHE*
	Models are kept in $HF_HUB_CACHE, by default $HF_HOME/hub, and that is
	~/.cache/huggingface/hub.

*HF_HUB_OFFLINE*
	If it is 1, only the cache is used.

*https_proxy*, *no_proxy*
	The proxy for downloads, and the hosts that need none.

*BATCHD_CUDA_MODULE*
	The GPU module to load in place of the installed one.

# EXIT STATUS

0 on success, 1 on failure and 2 on wrong usage.

# FILES

_/etc/batchd/batchd.conf_
	The settings of batchd.service.

_/var/lib/batchd/models_
	The repository that it serves.

_/var/lib/batchd/.cache/huggingface_
	The models that it has downloaded, and its token.

_/usr/share/doc/batchd/docs_
	The manual.

# EXAMPLES

Serve an embedding model from the hub:

```
batchd serve hf://sentence-transformers/all-MiniLM-L6-v2
```

Add a model to the service, and send it a made-up request:

```
cp ranker.onnx /var/lib/batchd/models
systemctl reload batchd
batchd inspect --request ranker.onnx |
    curl -d @- localhost:8000/v2/models/ranker/infer
```

# SEE ALSO

*batchd.conf*(5), *systemctl*(1)
