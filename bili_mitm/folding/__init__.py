"""What may fold, when a fold pays, and what the model sees. Pure functions and frozen data.

Three rules hold throughout:

1. A view changes only at its end, except in a fold. The provider's cache and the signatures on the model's thinking
   both depend on every byte that came before. So every change passes through `planner.settled`, which drops the
   thinking that it has invalidated, and a digest waits in the layout until a fold takes it in.
2. A block covers whole exchanges, less the pinned items among them, so what is left is a valid request.
3. Words keep the trust of their place. A block's `text` holds the dialogue and goes in the user's role. All that
   comes of tools' output, digests included, is in its `quotes` or in the working set, which go in the tool role.

Theory of operation
===================

A history is a list of items: an *opening* (all before the first reply), then *exchanges* (a reply and what the client
answered). A `Layout` says which stretches of it stand in the view as blocks, and a `Shape` measures the one under the
other:

    | opening | block | pin | block | working set | live exchanges ... | tail |
                                    ^ frontier

For each request the caller hands `planner.plan` the last layout, a `Budget` and a `PlanContext`, and gets the next
layout. Nothing here remembers anything that could change the result.

    Is a fold due?      `estimate` weighs the reads that it would save against the rewrite and the digest.
    Get its digest.     `summaries` asks beside the conversation, and the fold waits for the answer. Where bili may send
                        no request of its own, `nudges` asks in the conversation, and `digests` takes the answer.
    Fold.               `trail` turns the items from the frontier to the tail into ranked notes, `allowance` picks those
                        that stay, and `blocks` writes them out. `planner.tidy` joins blocks that have outgrown their
                        share, and has `working_set` choose paths and current code anew.
    Was it refused?     Only then does `squeeze` shorten the tail, and have `patches` cut the largest texts.

A *position* is an index into the history; a *ref* is the number by which the model knows an item. Sizes are in
estimated tokens: the caller scales the budget to the provider's count.
"""
