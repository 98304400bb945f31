"""Makes cifar100_vectors.csv. It needs spaCy and its model en_core_web_md, which fslbench itself does not:

    python -m fslbench.datasets.cifar100_vectors

The model shares 20,000 vectors among all its words. Version 3.5.0 gives the hundred classes 87 different ones, and
merges only like with like. Version 3.8.0 gives 66, and merges castle with lizard.
"""

import numpy as np

from fslbench.datasets.cifar import FINE_CLASSES, VECTORS


def main() -> None:
    import spacy

    model = spacy.load("en_core_web_md")
    rows = [
        f"# Word vectors of CIFAR-100's class names, from spaCy's en_core_web_md {model.meta['version']} "
        f"({model.meta['license']}; by {model.meta['author']}). A name of two words has their mean."
    ]
    for name in FINE_CLASSES:
        words = [model.vocab[word] for word in name.split("_")]
        if not all(word.has_vector for word in words):
            raise ValueError(f"the model has no vector for {name}")
        vector = np.mean([word.vector for word in words], axis=0)
        rows.append(",".join([name, *(f"{value:.5g}" for value in vector)]))
    VECTORS.write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
