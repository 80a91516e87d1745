"""Trains a part-of-speech tagger, a linear-chain CRF, and tags new sentences with it.

The sentences come from a small grammar in which many words are both nouns and verbs, so only their neighbours tell.
"""

import numpy as np
from labelfield_client import Client

WORDS = {
    "article": ["the", "a", "every", "this"],
    "adjective": ["old", "quiet", "light", "clean", "open"],
    "noun": ["book", "fish", "watch", "duck", "train", "light", "plant", "river", "child"],
    "verb": ["book", "fish", "watch", "duck", "train", "clean", "open", "plant", "see"],
    "pronoun": ["we", "they", "you"],
}
TAGS = list(WORDS)


def features(word):
    return ["always", f"word={word}", f"ending={word[-2:]}"]


def sequences(sentences, columns):
    """The sentences one after another, with a row of features for each word. A SciPy sparse matrix would do too."""
    words = [word for sentence in sentences for word in sentence]
    places = np.array(
        [(row, columns[name]) for row, word in enumerate(words) for name in features(word) if name in columns]
    )
    matrix = {"rows": places[:, 0], "columns": places[:, 1], "values": np.ones(len(places))}
    return {
        "graph": {"type": "chain", "lengths": [len(sentence) for sentence in sentences]},
        "unary": {"features": matrix | {"shape": [len(words), len(columns)]}},
    }


def train(client, sentences, tags, columns):
    shared = {"labels": TAGS, "pairwise": {"type": "table", "logits": np.zeros((len(TAGS), len(TAGS)))}}
    example = {"model": sequences(sentences, columns), "truth": tags}
    return client.fit(shared, ["/unary/coefficients", "/pairwise/logits"], [example], l2=0.1)


def made_up_text(rng, count):
    """Sentences, and the tags of all their words."""

    def noun_phrase():
        return ["pronoun"] if rng.random() < 0.3 else ["article", *["adjective"] * rng.integers(3), "noun"]

    tagged = [[*noun_phrase(), "verb", *noun_phrase()] for _ in range(count)]
    return [[rng.choice(WORDS[tag]) for tag in tags] for tags in tagged], [tag for tags in tagged for tag in tags]


if __name__ == "__main__":
    rng, client = np.random.default_rng(0), Client()
    (known, known_tags), (new, new_tags) = made_up_text(rng, 300), made_up_text(rng, 300)
    names = sorted({name for sentence in known for word in sentence for name in features(word)})
    columns = {name: column for column, name in enumerate(names)}

    fit = train(client, known, known_tags, columns)
    found = np.take(TAGS, client.solve(fit.model_for(sequences(new, columns))).labeling)

    seen = {}
    for word, tag in zip(np.concatenate(known), known_tags, strict=True):
        seen.setdefault(word, []).append(tag)
    commonest = np.array([max(TAGS, key=seen[word].count) for word in np.concatenate(new)])
    print(f"Trained in {fit.iterations} iterations. Before is each word's commonest tag.")
    print(f"Wrong tags: {np.mean(commonest != new_tags):.1%} before, {np.mean(found != new_tags):.1%} after")
    print(*(f"{word}/{tag}" for word, tag in zip(new[0], found, strict=False)))
