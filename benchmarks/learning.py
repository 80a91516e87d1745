"""Training a tagger beside crfsuite, and finding tissue classes beside dipy.

The tagger learns from made-up sentences. For real ones, set LABELFIELD_TAGGED to a folder that holds train.tsv.gz and
test.tsv.gz, with a word and its tag on each line and an empty line after each sentence.
"""

import gzip
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from labelfield_client import Client
from scipy import sparse

from benchmarks.harness import header, ms, row, service, timed

L2 = 0.1
TAGS, WORDS, SENTENCES = 17, 9000, 2000
# As a share of white matter's brightness.
NOISE = 0.09
# dipy must be given a smoothness. It ends soon at the first, and is far more accurate at the second.
DIPY_SMOOTHNESSES = (0.1, 0.5)


def run(options):
    with service() as server, Client(server.url) as client:
        if options.only in "tagger":
            compare_taggers(client)
        if smoothnesses := [beta for beta in DIPY_SMOOTHNESSES if options.only in f"tissues {beta}"]:
            compare_tissues(client, smoothnesses)


def made_up_sentences():
    """From a hidden Markov model whose words follow Zipf's law, and whose endings hint at their usual tag."""
    rng = np.random.default_rng(0)
    transitions, usual = rng.dirichlet(np.full(TAGS, 0.3), TAGS), rng.integers(TAGS, size=WORDS)
    odds = np.where(usual == np.arange(TAGS)[:, None], 1, 0.005) / np.arange(1, WORDS + 1)
    thresholds = np.cumsum(odds / odds.sum(axis=1, keepdims=True), axis=1)
    words = [f"{word}{'abcdefghijklmnopq'[tag if rng.random() < 0.7 else 0]}" for word, tag in enumerate(usual)]
    for _ in range(2 * SENTENCES):
        tags = [rng.integers(TAGS)]
        for _ in range(rng.geometric(1 / 12)):
            tags.append(rng.choice(TAGS, p=transitions[tags[-1]]))
        yield [(words[thresholds[tag].searchsorted(rng.random())], str(tag)) for tag in tags]


def corpus():
    if folder := os.environ.get("LABELFIELD_TAGGED"):
        texts = (gzip.decompress((Path(folder) / f"{part}.tsv.gz").read_bytes()).decode() for part in ("train", "test"))
        return [
            [[line.split("\t") for line in block.split("\n")] for block in text.strip().split("\n\n")] for text in texts
        ]
    sentences = list(made_up_sentences())
    return sentences[:SENTENCES], sentences[SENTENCES:]


def features(sentence):
    words = ["<s>", *(word for word, _ in sentence), "</s>"]
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        shape = [f"ending={word[-3:]}", f"end={word[-2:]}", f"title={word.istitle()}", f"number={word.isdigit()}"]
        yield ["always", f"word={word.lower()}", f"before={before.lower()}", f"after={after.lower()}", *shape]


def sequences(sentences, columns):
    named = [names for sentence in sentences for names in features(sentence)]
    places = np.array([(site, columns[name]) for site, names in enumerate(named) for name in names if name in columns])
    matrix = sparse.coo_array((np.ones(len(places), np.float32), places.T.astype(np.int32)), (len(named), len(columns)))
    return {"graph": {"type": "chain", "lengths": np.array(list(map(len, sentences)))}, "unary": {"features": matrix}}


def compare_taggers(client):
    import pycrfsuite

    train, test = corpus()
    names = dict.fromkeys(name for sentence in train for word in features(sentence) for name in word)
    columns = {name: column for column, name in enumerate(names)}
    tags, truth = np.unique([tag for sentence in train for _, tag in sentence], return_inverse=True)
    right = np.array([tag for sentence in test for _, tag in sentence])

    shared = {"pairwise": {"type": "table", "logits": np.zeros((len(tags), len(tags)))}}
    examples = [{"model": sequences(train, columns), "truth": truth}]
    training, fit = timed(lambda: client.fit(shared, ["/unary/coefficients", "/pairwise/logits"], examples, l2=L2), 3)
    model = fit.model_for(sequences(test, columns))
    model["unary"]["coefficients"] = model["unary"]["coefficients"].astype(np.float32)
    tagging, result = timed(lambda: client.solve(model), 7)

    trainer, tagger = pycrfsuite.Trainer(verbose=False, params={"c2": L2}), pycrfsuite.Tagger()
    for sentence in train:
        trainer.append(list(features(sentence)), [tag for _, tag in sentence])
    items = [pycrfsuite.ItemSequence(list(features(sentence))) for sentence in test]
    with tempfile.TemporaryDirectory() as folder:
        their_training, _ = timed(lambda: trainer.train(f"{folder}/model"), 1)
        tagger.open(f"{folder}/model")
        their_tagging, their_tags = timed(lambda: [tagger.tag(item) for item in items])
        tagger.close()

    header(f"{len(truth):,} words, {len(columns):,} features, {len(tags)} tags", "Labelfield", "crfsuite", "Ratio")
    row(
        f"Training ({fit.iterations} iterations)", ms(training), ms(their_training), f"{their_training / training:.1f}×"
    )
    row(f"Tagging {len(right):,} words", ms(tagging), ms(their_tagging), f"{their_tagging / tagging:.1f}×")
    found = tags[result.labeling], np.concatenate(their_tags)
    row("Words right", *(f"{np.mean(given == right):.2%}" for given in found), "")
    print()


def noisy_brain(noise):
    """The MNI template's brain, cut to its box, and as truth the likeliest of fluid, grey and white matter."""
    from nilearn import datasets

    loaders = datasets.load_mni152_template, datasets.load_mni152_gm_template, datasets.load_mni152_wm_template
    image, grey, white = (load(resolution=1).get_fdata() for load in loaders)
    mask = datasets.load_mni152_brain_mask(resolution=1).get_fdata() > 0
    truth = np.where(mask, np.argmax([1 - grey - white, grey, white], axis=0), -1)
    image = image + np.random.default_rng(0).normal(0, noise * image[truth == 2].mean(), image.shape)
    box = tuple(slice(places.min(), places.max() + 1) for places in np.nonzero(mask))
    return np.ascontiguousarray(np.where(mask, image, 0)[box]), mask[box], truth[box]


def dice(labeling, truth):
    inner = labeling[truth >= 0], truth[truth >= 0]
    found, meant = (labels == np.arange(3)[:, None] for labels in inner)
    scores = 2 * (found & meant).sum(axis=1) / (found.sum(axis=1) + meant.sum(axis=1))
    return f"{scores.mean():.3f} ({', '.join(f'{score:.3f}' for score in scores)})"


def compare_tissues(client, smoothnesses):
    from dipy.segment.tissue import TissueClassifierHMRF

    image, mask, truth = noisy_brain(NOISE)
    model = {"labels": 3, "graph": {"type": "grid", "mask": mask}, "pairwise": {"type": "potts"}}
    model["unary"] = {"observed": image.astype(np.float32)}
    ours, fit = timed(lambda: client.fit(model, ["/unary/values", "/unary/sigma", "/pairwise/weight"]), 1)
    header(f"MNI template, {mask.sum():,} voxels, {NOISE:.0%} noise", "Time", "Ratio", "Dice (fluid, grey, white)")
    row("Labelfield", ms(ours), "", dice(fit.labeling, truth))
    for beta in smoothnesses:
        theirs, (_, classes, _) = timed(partial(TissueClassifierHMRF(verbose=False).classify, image, 3, beta), 1)
        # Its class 0 is the background.
        row(f"dipy, beta {beta}", ms(theirs), f"{theirs / ours:.1f}×", dice(classes - 1, truth))
    print()
