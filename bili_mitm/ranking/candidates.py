"""The first pass: weighs the terms, and picks the passages worth reading, from the index alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nlargest
from itertools import islice, pairwise
from math import log

from bili_mitm.ranking.corpus import Corpus, Postings
from bili_mitm.ranking.passages import PLACE_SHIFT, VOICE_BITS
from bili_mitm.ranking.query import FILLER, QUOTATION, Query, Term

SHORTEST_FRAGMENT, MOST_COMPLETIONS, MOST_TRIED = 3, 8, 500
ROOT = 5  # the fewest letters by which an unknown word is taken for a known one
RELATED, GUESSED = 0.3, 0.7
TOGETHER = 0.2  # a guess at how often a phrase occurs, as a share of its rarer word
SHORTLIST = 3  # times the number of candidates
NEARBY, CONTEXT = 2, 0.3  # a term that a passage lacks counts for so much if it stands within so many messages


@dataclass
class WeightedTerm:
    """A term that the corpus holds."""

    term: Term
    weight: float  # its part in the query, times its rarity
    keys: set[int]  # of the passages that hold it
    partial: bool  # it is common, and these are only the newest of its passages


def weigh(query: Query, corpus: Corpus) -> list[WeightedTerm]:
    def weighed(term: Term, weight: float, found: Postings) -> WeightedTerm:
        rarity = log(1 + (max(corpus.size, found.total) - found.total + 0.5) / (found.total + 0.5))
        return WeightedTerm(term, weight * rarity, set(found.keys), found.partial)

    found = [weighed(term, weight, postings) for term, weight, postings in _terms(query, corpus) if postings.keys]
    if not found and len(query.words) == 1:
        completions = _completions(next(iter(query.words)).tokens[0], corpus)
        found = [weighed(term, 1, postings) for term, postings in islice(completions, MOST_COMPLETIONS)]
    _add_old_passages([one for one in found if one.term in query.words], corpus)
    return found


def _completions(fragment: str, corpus: Corpus) -> Iterator[tuple[Term, Postings]]:
    """For the middle of a hash or a name, which takes a scan of the vocabulary."""
    if len(fragment) < SHORTEST_FRAGMENT:
        return
    for token in corpus.containing(fragment)[:MOST_TRIED]:
        term = Term((token,))
        if (postings := corpus.postings([term])).keys:
            yield term, postings


def _add_old_passages(words: list[WeightedTerm], corpus: Corpus) -> None:
    """An old passage is missing from the postings of a common word, but not from those of all the words together."""
    common = [one for one in words if one.partial]
    if not common:
        return
    groups = [words, common] if len(common) < len(words) else [words]
    for group in groups:
        if len(group) > 1 and (together := corpus.postings([one.term for one in group]).keys):
            for member in common:
                member.keys.update(together)
            return


def _terms(query: Query, corpus: Corpus) -> Iterator[tuple[Term, float, Postings]]:
    telling = {term: weight for term, weight in query.words.items() if weight > FILLER} or query.words
    known = {term.tokens[0]: corpus.postings([term]) for term in telling}
    for term, weight in telling.items():
        token = term.tokens[0]
        found = known[token]
        yield term, weight, found
        if not found.keys and len(token) >= SHORTEST_FRAGMENT:
            begun = Term(term.tokens, prefix=True)
            found = corpus.postings([begun])
            yield begun, weight * GUESSED, found
        if not found.keys and len(token) > ROOT and token.isalpha():  # cut short past its stem, or misspelt
            root = Term((token[: max(ROOT, len(token) * 2 // 3)],), prefix=True)
            yield root, weight * RELATED, corpus.postings([root])
    yield from _phrases(query, corpus, known)


def _phrases(query: Query, corpus: Corpus, known: dict[str, Postings]) -> Iterator[tuple[Term, float, Postings]]:
    """Phrases take the longest to look up, so two words inside one that was found are not looked up again, and
    one of common words only where the query's rarest word is."""
    absent = {token for token, found in known.items() if not found.keys}
    rarest = min(sorted(known.keys() - absent), key=lambda token: known[token].total, default="")
    covered: set[tuple[str, ...]] = set()
    for term, weight in query.phrases.items():
        if term.tokens in covered or not absent.isdisjoint(term.tokens[:-1]):
            continue
        phrase = Term(term.tokens, prefix=term.tokens[-1] in absent and len(term.tokens[-1]) >= SHORTEST_FRAGMENT)
        parts = [known[token] for token in term.tokens if token in known]
        if parts and all(part.partial for part in parts) and weight < QUOTATION:
            found = corpus.postings([Term((rarest,)), phrase])
            found = Postings(found.keys, max(found.total, min(part.total for part in parts) * TOGETHER))
        else:
            found = corpus.postings([phrase])
        yield phrase, weight, found
        covered.update(pairwise(term.tokens) if found.keys else ())


def candidates(query: Query, found: list[WeightedTerm], count: int) -> dict[int, float]:
    """The keys of the likeliest passages, each with what the messages around it add to its score."""
    sums: dict[int, float] = {}
    for one in found:
        again = {key: sums[key] + one.weight for key in sums.keys() & one.keys}
        sums |= dict.fromkeys(one.keys, one.weight) | again
    priors, voices = query.priors, (1 << VOICE_BITS) - 1
    likely = sorted(sorted(sums), key=sums.__getitem__)[-count * SHORTLIST**2 :]
    context = dict.fromkeys(nlargest(count * SHORTLIST, likely, key=lambda k: (sums[k] * priors[k & voices], k)), 0.0)
    for one in found:
        if not one.partial:
            places = {key >> PLACE_SHIFT for key in one.keys}
            for key in context.keys() - one.keys:
                place = key >> PLACE_SHIFT
                if not places.isdisjoint(range(place - NEARBY, place + NEARBY + 1)):
                    context[key] += CONTEXT * one.weight
    best = nlargest(count, context, key=lambda key: ((sums[key] + context[key]) * priors[key & voices], key))
    return {key: context[key] for key in best}
