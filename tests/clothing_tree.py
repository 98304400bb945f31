"""A made-up data set in Clothing1M's layout: each class has a colour, and the names have commas as the real ones do."""

import numpy as np
from PIL import Image

COLOURS = [(r, g, b) for r in (30, 130, 230) for g in (30, 130, 230) for b in (40, 220)][:14]


def write_tree(root, train, held_out=28, size=(48, 64), distinct=None):
    """Classes are uneven, and every fifth training label is wrong. Beyond `distinct` images, files are copies."""
    random = np.random.default_rng(0)
    lists, tables, sources = {}, {"noisy": [], "clean": []}, []
    for part, count in (("noisy_train", train), ("clean_val", held_out), ("clean_test", held_out)):
        for number in range(count):
            name = f"images/{number % 10}/{number % 7:02}/{part},{number}.jpg"
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            true = number % 16 % 14
            if distinct and number >= distinct:
                (root / name).write_bytes(sources[number % distinct].read_bytes())
            else:
                grain = Image.fromarray(random.integers(40, size=(size[1] // 4, size[0] // 4, 3), dtype=np.uint8))
                Image.fromarray(
                    (np.asarray(grain.resize(size)) + COLOURS[true] - 20).clip(0, 255).astype(np.uint8)
                ).save(root / name)
                sources.append(root / name)
            wrong = part == "noisy_train" and number % 5 == 0
            lists.setdefault(part, []).append(name)
            tables[part.partition("_")[0]].append(f"{name} {(true + wrong) % 14}")
    files = {f"{part}_key_list.txt": names for part, names in lists.items()}
    for name, lines in (files | {f"{kind}_label_kv.txt": rows[::-1] for kind, rows in tables.items()}).items():
        (root / name).write_text("".join(f"{line}\n" for line in lines))
    return root
