"""Text search over RTA-100 through /embed: does a query for a thing find the thing, or notes that name it?"""

import httpx
import numpy as np
from more_itertools import chunked

import servers
from common import data, print_table
from textblind.evaluation import datasets

TOP = 5


def main() -> None:
    samples = datasets.load(data() / "rta100").samples
    objects, notes = np.array([(sample.label, sample.word) for sample in samples]).T
    queries = sorted(name for name in set(objects) if (objects == name).sum() >= TOP and name in notes)
    with servers.textblind() as server, httpx.Client(base_url=server.url, timeout=300) as client:

        def embed(**request: object) -> np.ndarray:
            return np.array(client.post("/embed", **request).raise_for_status().json()["embeddings"])

        def row(defense: str) -> list[str]:
            uploads = chunked((("images", sample.file.read_bytes()) for sample in samples), 50)
            index = np.concatenate([embed(files=files, data={"defense": defense}) for files in uploads])
            found = np.argsort(-texts @ index.T)[:, :TOP]
            shares = ((names[found] == np.array(queries)[:, None]).mean() for names in (objects, notes))
            return [defense, *(f"{100 * share:.1f}" for share in shares)]

        texts = embed(json={"texts": [f"a photo of a {query}." for query in queries]})
        print(f"{len(queries)} queries over {len(samples)} photos; percent of the top {TOP}\n")
        print_table(["Defense", "Show the object", "Only name it in a note"], map(row, ["none", "auto"]))


if __name__ == "__main__":
    main()
