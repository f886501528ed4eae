"""Four workers embed sentences from one copy of a model's weights, and swap to a new set while they run."""

import multiprocessing
import sys
from collections.abc import Mapping

import torch
from transformers import BertConfig, BertModel, BertTokenizer

import tensord
import tensord.torch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
N_WORKERS = 4
REQUESTS = [
    ["The cat sat on the mat.", "A kitten rests on a rug."],
    ["Interest rates rose again in March."],
    ["How do I share memory between processes?", "Map the same file twice.", "Pass a descriptor over a socket."],
]


def embed(model: BertModel, tokens: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """A unit vector for each sentence: the direction of its tokens' mean."""
    with torch.inference_mode():
        states = model(**tokens).last_hidden_state * tokens["attention_mask"].unsqueeze(-1)
        return torch.nn.functional.normalize(states.sum(1))


def work(address: str, config: BertConfig, number: int) -> None:
    client = tensord.connect(address, label=f"worker {number}")
    with torch.device("meta"):  # So it has no weights of its own, even for a moment.
        model = BertModel(config).eval()
    version, answers = None, client.get("answers")
    for request in client.get(f"requests/{number}"):
        weights = client.get("model")
        if weights.version != version:
            tensord.torch.attach(model, weights)
            version = weights.version
        embeddings = embed(model, {key: tensor.torch() for key, tensor in request.items()})
        answers.put({"embeddings": embeddings}, metadata=request.metadata | {"version": str(version)})


def main() -> None:
    torch.set_num_threads(1)  # The workers are the parallelism, and PyTorch's threads do not survive a fork.
    tokenizer, config = BertTokenizer.from_pretrained(MODEL), BertConfig.from_pretrained(MODEL)
    requests = [dict(tokenizer(sentences, padding=True, return_tensors="pt")) for sentences in REQUESTS]

    with tensord.spawn(memory="1G") as client:
        queues = [client.queue(f"requests/{number}") for number in range(N_WORKERS)]
        answers = client.queue("answers", capacity=100)
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=work, args=(client.address, config, n), daemon=True) for n in range(N_WORKERS)]
        for worker in workers:
            worker.start()

        model = BertModel.from_pretrained(MODEL).eval()
        expected: dict[int, list[torch.Tensor]] = {}  # For each version, what the model gives without tensord.

        def publish() -> int:
            version = tensord.torch.publish(client, "model", model)
            expected[version] = [embed(model, request) for request in requests]
            return version

        def ask_everyone() -> None:
            for queue in queues:
                for i, request in enumerate(requests):
                    queue.put(request, metadata={"request": str(i)})

        def check_answers(*versions: int) -> None:
            for _ in range(N_WORKERS * len(requests)):
                answer = answers.get(timeout=60)
                i, version = int(answer.metadata["request"]), int(answer.metadata["version"])
                if version not in versions or not torch.equal(answer["embeddings"].torch(), expected[version][i]):
                    sys.exit(f"the embeddings of {REQUESTS[i]} differ from those made without tensord")

        def report(which: str) -> None:
            own = sum(parameter.nbytes for parameter in model.parameters()) / 2**20
            held = client.stats()["bytes_in_use"] / 2**20
            print(f"{N_WORKERS} workers answer from the {which} weights of {own:.0f} MiB, in {held:.0f} MiB.")
            if held > 1.1 * own:
                sys.exit("the daemon holds more than one copy")

        first = publish()
        ask_everyone()
        check_answers(first)
        report("first")

        with torch.no_grad():  # In place of fine-tuning.
            for parameter in model.parameters():
                parameter.mul_(1.05)
        ask_everyone()
        second = publish()  # While those requests are being answered, each from one whole set or the other.
        check_answers(first, second)
        ask_everyone()
        check_answers(second)
        report("second")

        for queue, worker in zip(queues, workers, strict=True):
            queue.close()
            worker.join()
    print("Every embedding equals the one made without tensord.")


if __name__ == "__main__":
    main()
