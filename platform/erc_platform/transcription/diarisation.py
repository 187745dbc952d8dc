"""Groups phrases by voice, by average-linkage clustering of their embeddings, and names the groups from samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

NOISE_SECONDS = 0.7
"""A phrase of this length has as much noise as voice in its embedding. Cosines are corrected for that."""
SEED_SECONDS, MOST_SEEDS = 1.0, 600
"""The groups are formed from phrases of at least this length, and the others then join them."""
REPEAT = 0.95
"""Above this cosine a phrase is the same sound again, such as a jingle, which would pass for a voice of its own."""
NEARBY = 15
SAME_VOICE = 0.78
"""Groups merge down to this share of the usual likeness between a phrase and its closest match nearby.

It is relative because a telephone line makes all voices more alike.
"""
FEWEST_PHRASES, APART = 3, 0.88
"""Two groups of so many phrases stay apart if their likeness is under this share of that within each."""
LEAST_SHARE, ENOUGH_SECONDS = 0.02, 20
"""A group with less speech than both is taken for noise, such as a laugh."""
PRIOR = 10
CHANGE_COST = 0.1
"""Of a change of speaker within a sentence, in seconds times cosine."""
SAME_PERSON = 0.8
"""The least cosine between a group and a voice sample that names it."""


def diarise(vectors: np.ndarray, seconds: np.ndarray, continues: np.ndarray, count: int | None = None) -> np.ndarray:
    """Each phrase's speaker, numbered in order of appearance. `continues` marks those that go on with a sentence."""
    if len(vectors) < 2 or count == 1:
        return np.zeros(len(vectors), int)
    corrected = vectors * np.sqrt(1 + NOISE_SECONDS / seconds)[:, None]
    seeds = np.flatnonzero(seconds >= min(SEED_SECONDS, np.median(seconds)))
    seeds = seeds if len(seeds) >= (count or 2) else np.arange(len(seconds))
    seeds = seeds[np.linspace(0, len(seeds) - 1, min(len(seeds), MOST_SEEDS)).astype(int)]
    if (fresh := ~np.tril(vectors[seeds] @ vectors[seeds].T > REPEAT, -1).any(axis=1)).sum() >= (count or 1):
        seeds = seeds[fresh]
    centres = _groups(corrected[seeds], seconds[seeds], count)
    labels = (corrected @ (centres / np.linalg.norm(centres, axis=1, keepdims=True)).T).argmax(axis=1)
    for _ in range(2):
        refined = _best_path(_likeness(corrected, seconds, labels) * seconds[:, None], continues)
        labels = labels if count and len(set(refined)) < count else refined
    order = list(dict.fromkeys(labels.tolist()))
    return np.array(list(map(order.index, labels.tolist())))


def _usual_likeness(corrected: np.ndarray) -> float:
    distance = abs(np.subtract.outer(*[np.arange(len(corrected))] * 2))
    closest = np.where((distance > 0) & (distance <= NEARBY), corrected @ corrected.T, 0).max(axis=1)
    return max(float(np.median(closest)), 1)


def _merges(corrected: np.ndarray, seconds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Before each merge: the groups' means, their seconds, and the mean likeness between the closest two."""
    means, sizes, left = corrected.copy(), seconds.copy(), np.ones(len(seconds), bool)
    members, within, likeness = [[place] for place in range(len(seconds))], np.zeros(len(seconds)), means @ means.T
    np.fill_diagonal(likeness, -np.inf)
    for _ in seconds:
        a, b = np.unravel_index(likeness.argmax(), likeness.shape)
        yield means[left], sizes[left], float(likeness[a, b])
        means[a], sizes[a] = np.average(means[[a, b]], axis=0, weights=sizes[[a, b]]), sizes[a] + sizes[b]
        members[a], left[b] = members[a] + members[b], False
        if len(own := members[a]) >= FEWEST_PHRASES:
            within[a] = (corrected[own] @ corrected[own].T)[np.triu_indices(len(own), 1)].mean()
        between = means @ means[a]
        last_resort = between < APART * np.sqrt(within * within[a])
        likeness[a] = likeness[:, a] = np.where(left, between - 10 * last_resort, -np.inf)
        likeness[a, a] = likeness[b] = likeness[:, b] = -np.inf


def _groups(corrected: np.ndarray, seconds: np.ndarray, count: int | None) -> np.ndarray:
    """[speakers, size]"""
    least, threshold = min(LEAST_SHARE * seconds.sum(), ENOUGH_SECONDS), SAME_VOICE * _usual_likeness(corrected)
    chosen, is_solid = corrected, False
    for means, sizes, closest in _merges(corrected, seconds):
        if not count and closest < threshold:
            return means[sizes >= min(least, sizes.max())]
        if count and len(sizes) >= count and ((enough := (sizes >= least).sum() >= count) or not is_solid):
            chosen, is_solid = means[np.argsort(-sizes)[:count]], enough
    return chosen


def _likeness(corrected: np.ndarray, seconds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[phrases, groups]: the cosine with each group's true voice, estimated without the phrase itself."""
    members = (labels[:, None] == np.unique(labels)) * seconds[:, None]
    products = corrected @ (corrected.T @ members) - np.square(corrected).sum(axis=1, keepdims=True) * members
    others = members.sum(axis=0) - members
    pairs, weights = (members * products).sum(axis=0), (members * others).sum(axis=0)
    usual = pairs.sum() / weights.sum() if weights.any() else 1.0
    within = (pairs + PRIOR * usual) / (weights + PRIOR)
    # A group of one phrase keeps it, since nothing else says what that voice is like.
    return np.where(others > 0, products / others.clip(1e-9) / np.sqrt(within), np.sqrt(usual))


def _best_path(scores: np.ndarray, continues: np.ndarray) -> np.ndarray:
    """Viterbi's."""
    total, sources, groups = scores[0], [], np.arange(scores.shape[1])
    for own, cost in zip(scores[1:], CHANGE_COST * continues[1:], strict=True):
        sources.append(np.where(total >= total.max() - cost, groups, total.argmax()))
        total = own + np.maximum(total, total.max() - cost)
    path = [total.argmax()]
    for source in reversed(sources):
        path.append(source[path[-1]])
    return np.array(path[::-1])


def names(vectors: np.ndarray, seconds: np.ndarray, labels: np.ndarray, samples: Mapping[str, np.ndarray]) -> list[str]:
    """By label. A sample names at most one speaker, and only one that it is like."""
    found = [f"Speaker {label + 1}" for label in range(labels.max() + 1)]
    if samples:
        from scipy.optimize import linear_sum_assignment

        centres = ((labels[:, None] == np.arange(len(found))) * seconds[:, None]).T @ vectors
        cosines = centres @ np.stack(list(samples.values())).T / np.linalg.norm(centres, axis=1)[:, None].clip(1e-9)
        for label, sample in zip(*linear_sum_assignment((cosines - SAME_PERSON).clip(0), maximize=True), strict=True):
            if cosines[label, sample] >= SAME_PERSON:
                found[label] = list(samples)[sample]
    return found
